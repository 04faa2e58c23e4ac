"""What a vocabulary, a grammar and a source cost to set up, on Qwen 2's 151,936 tokens."""

import json
import random
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.datasets import INTENTS, utterances
from benchmarks.report import print_machine, print_table
from harness.servers import ROOT
from shortlist import limits
from shortlist.constraints.backends.kbnf import KbnfVocabulary
from shortlist.constraints.backends.libraries import Libraries, Trie
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema, Kbnf, Template
from shortlist.constraints.kinds.template import (
    ChoicesSlot,
    NumberSlot,
    RegexSlot,
    Slot,
    TextSlot,
    VerbatimSlot,
)
from shortlist.model.weights import Weights

_SIZES = {"10 KB": 10 << 10, "100 KB": 100 << 10, "1 MB": limits.MAX_SOURCE_BYTES}
_QUOTE = {"type": "string", "x-verbatim": True}


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{median(times) * 1000:.0f}"


def megabytes(work: Callable[[], object]) -> str:
    """The peak of Python's and NumPy's allocations, which is where a source's index lives."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f}"


def set_up(libraries: Libraries, constraint: Constraint, source: str = "") -> None:
    """All that comes before the first draw."""
    matcher = constraint.compile(libraries, source).start
    for token in matcher.forced():
        matcher.advance(token)
    matcher.allowed()


def text_of(size: int, seed: int = 0) -> str:
    """Requests at random, each with a number so that the words are many, on wrapped lines."""
    chance, texts = random.Random(seed), [u.text for i in INTENTS for u in utterances(i)]
    lines = (f"{chance.choice(texts)} {chance.randrange(10**6)}" for _ in range(size // 30 + 1))
    return "\n".join(lines).encode()[:size].decode(errors="ignore")


def template(*slots: Slot) -> Template:
    named = {f"slot{place}": slot for place, slot in enumerate(slots)}
    return Template("".join(f"{name}: {{{name}}}\n" for name in named), tuple(named.items()))


def grammars() -> dict[str, Constraint]:
    stops = ("the end", "answer", "question", "therefore", "in short", "done")
    longest_stops = (text_of(limits.MAX_STOP_BYTES, seed) for seed in range(limits.MAX_STOPS))
    options = (f"{n} {text_of(1000, n)}" for n in range(limits.MAX_CHOICES))
    usual: list[Slot] = [ChoicesSlot(("a", "b")), NumberSlot(True), TextSlot(("\n",))]
    rules = limits.MAX_CONSTRAINT_RULES - 2
    chain = "".join(f"r{n} ::= 'a' r{n + 1} | 'b';" for n in range(rules))
    return {
        "Choices, an integer and a line of text": template(*usual),
        r"A slot `\w{1,10}`": template(RegexSlot(r"\w{1,10}")),
        r"A slot `[^\n]{1,200}`": template(RegexSlot(r"[^\n]{1,200}")),
        "Eight text slots": template(*[TextSlot(("\n",))] * 8),
        "Six stops": template(TextSlot(stops)),
        "16 stops of 256 bytes": template(TextSlot(tuple(longest_stops))),
        "1,500 slots": template(*usual * (limits.MAX_CONSTRAINT_RULES // 3)),
        "1,024 choices in 1 MB": template(ChoicesSlot(tuple(options))),
        r"KBNF with `\w{1,10}` and `[^\n]{1,200}`": Kbnf(
            r"start ::= #'\\w{1,10}' ': ' #'[^\n]{1,200}';"
        ),
        r"Recursive KBNF with `[^\n]{1,200}`": Kbnf(r"start ::= #'[^\n]{1,200}' | '(' start ')';"),
        "KBNF with 1,500 rules": Kbnf(f"start ::= r0; {chain} r{rules} ::= 'c';"),
    }


def main() -> None:
    print_machine()
    path = next(ROOT.glob("build/peer/*/vendor/llama.cpp/models/ggml-vocab-qwen2.gguf"))
    vocabulary = Weights(path, vocab_only=True).vocabulary
    libraries = Libraries(vocabulary)
    work: dict[str, Callable[[], object]] = {
        "llguidance's vocabulary, once": lambda: Libraries(vocabulary),
        "Formatron's vocabulary, once": lambda: KbnfVocabulary(vocabulary, list),
        "The trie for quotations, once": lambda: Trie(vocabulary.pieces),
        **{name: partial(set_up, libraries, each) for name, each in grammars().items()},
    }
    print_table(("Set-up", "ms"), ((name, milliseconds(each)) for name, each in work.items()))
    quoting = {
        "A verbatim string": JsonSchema(json.dumps(_QUOTE)),
        "With `pattern` and `maxLength`": JsonSchema(
            json.dumps(_QUOTE | {"pattern": r"\d{4}", "maxLength": 200})
        ),
        "A verbatim slot": template(VerbatimSlot()),
    }

    def cost(constraint: Constraint, size: int) -> str:
        each = partial(set_up, libraries, constraint, text_of(size))
        return f"{milliseconds(each)} ms, {megabytes(each)} MB"

    print_table(
        ("Source", *_SIZES),
        ([name, *(cost(each, size) for size in _SIZES.values())] for name, each in quoting.items()),
    )


if __name__ == "__main__":
    main()
