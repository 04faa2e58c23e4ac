"""Reads texts that come as the tokens of OpenAI's embedding models, as LangChain sends them.

That vocabulary, cl100k_base, is also the start of SmolLM3's. So it is fetched from the hub, as
models are, when the first such request comes.
"""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from cachetools.func import ttl_cache

from shortlist.errors import InvalidRequest

_log = logging.getLogger(__name__)

COUNT = 100_256
_AS_TEXT = "send the text itself, as LangChain does with check_embedding_ctx_length=False"
NOT_TOKENS = f"is not a text in OpenAI's tokens, cl100k_base; {_AS_TEXT}"

_SOURCE = "HuggingFaceTB/SmolLM3-3B", "tokenizer.json"
_SHA_256 = "382b386459ef54c9a389f04eb5dc1dd1143ea9183f0cc640df91a34e1857ca18"
_RETRY_SECONDS = 60

_thread = ThreadPoolExecutor(1, "tokens")
"""A thread of its own, since the download may take long."""
_pieces: list[bytes] = []


async def decoded(texts: Sequence[Sequence[int]]) -> tuple[str, ...]:
    """Raises InvalidRequest."""
    return await asyncio.wrap_future(_thread.submit(_decode, texts))


def _decode(texts: Sequence[Sequence[int]]) -> tuple[str, ...]:
    if not _pieces:
        _pieces.extend(_fetch())
    if not _pieces:
        problem = "is OpenAI's tokens, and the server could not fetch their vocabulary"
        raise InvalidRequest("texts", f"{problem}; {_AS_TEXT}")
    decoded = []
    for index, tokens in enumerate(texts):
        try:
            decoded.append(b"".join(map(_pieces.__getitem__, tokens)).decode())
        except UnicodeDecodeError:
            raise InvalidRequest(f"texts[{index}]", NOT_TOKENS) from None
    return tuple(decoded)


@ttl_cache(ttl=_RETRY_SECONDS)
def _fetch() -> list[bytes]:
    """Each token's bytes. After a failure the list is empty, and the log says why."""
    from gguf.vocab import bytes_to_unicode  # Slow imports.
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(*_SOURCE)).compile()
        spellings = tokenizer.decode_tokens(range(COUNT))
        if hashlib.sha256("\n".join(spellings).encode()).hexdigest() != _SHA_256:
            raise ValueError("its vocabulary has changed")
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        _log.warning("cannot get OpenAI's tokens from %s: %s", "/".join(_SOURCE), error)
        return []
    return [bytes(map(byte_of.__getitem__, spelling)) for spelling in spellings]
