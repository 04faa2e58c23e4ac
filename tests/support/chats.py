"""llama.cpp's chat templates, with vocabularies for them and with its own reading of them."""

import json
import re
import subprocess
from contextlib import contextmanager
from datetime import date
from functools import cache
from itertools import cycle, islice

import gguf
import llama_cpp

from harness import llama_source
from harness.random_models import finish
from shortlist.model.weights import Weights
from shortlist.prompt.renderer import ChatRenderer
from shortlist.prompt.variables import date_variables
from tests.support.scripted import TEMPLATE_TOKENS, VOCABULARY
from tests.support.tools import skip_outside_ci

ORACLE = llama_source.PACKAGE / "oracle" / "oracle"
_TAG = re.compile(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]{4,}\]|\]~!?b[][]|\[e~\[")


def require_source():
    if not llama_source.PACKAGE.exists():
        skip_outside_ci("needs llama.cpp's source, which `make test` downloads")


@cache
def renderer_for(name):
    return renderer_on(name, VOCABULARY)


def renderer_on(name, vocabulary, tokens=TEMPLATE_TOKENS):
    return ChatRenderer(vocabulary, llama_source.template(name), tokens)


def today():
    """The variables for a prompt to compare with llama.cpp's, which cannot be told a date."""
    return date_variables(date.today().isoformat())


@contextmanager
def oracle():
    """Gives llama.cpp's `prompt`, and the `reasoning`, `content` and `calls` that follow that."""
    if not ORACLE.exists():
        skip_outside_ci("needs llama.cpp's chat code, which `make test-slow` builds")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([ORACLE], encoding="utf-8", **pipes) as process:

        def ask(name, messages, *, reasoning, switches, transcript, tools=()):
            question = {
                "template": llama_source.template(name),
                "messages": [_as_openai(message) for message in messages],
                "tools": tools,
                "reasoning": reasoning,
                "switches": switches,
                "transcript": transcript,
            }
            print(json.dumps(question | TEMPLATE_TOKENS), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert "error" not in answer, answer
            return answer

        yield ask


def _as_openai(message):
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    return {key: value for key, value in vars(message).items() if value} | (
        {"content": message.content, "tool_calls": calls} if calls else {}
    )


def tags_in(*texts):
    return sorted({"<s>", "</s>", *(tag for text in texts for tag in _TAG.findall(text))})


def load_vocabulary(path, tags, *, space_prefix=True, suppressed=(), all_controls=False):
    """SentencePiece on bytes, with the tags as control tokens and added ones in turn.

    `suppressed` are bytes.
    """
    plain = ["\u2581", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*plain, *tags])
    added = [] if all_controls else [gguf.TokenType.USER_DEFINED]
    kinds = islice(cycle([*added, gguf.TokenType.CONTROL]), len(tags))
    writer.add_token_types([gguf.TokenType.NORMAL, *[gguf.TokenType.BYTE] * 256, *kinds])
    writer.add_bos_token_id(len(plain) + tags.index("<s>"))
    writer.add_eos_token_id(len(plain) + tags.index("</s>"))
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(space_prefix)
    if suppressed:
        writer.add_array("tokenizer.ggml.suppress_tokens", [1 + byte for byte in suppressed])
    finish(writer)
    return Weights(path, vocab_only=True)


def native_tokens(weights, text):
    """Straight from llama.cpp, as llama-server gets them."""
    data = text.encode()
    tokens = (llama_cpp.llama_token * (2 * len(data) + 8))()
    vocab = llama_cpp.llama_model_get_vocab(weights.pointer)
    return tokens[: llama_cpp.llama_tokenize(vocab, data, len(data), tokens, len(tokens), 0, 1)]
