"""An embedding model or a reranker that is loaded and serving."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from shortlist.engine.encoding import EncoderEngine
from shortlist.errors import ContextExceeded, InvalidRequest
from shortlist.model.framing import Framing, Tokenized
from shortlist.model.protocol import EncoderInput
from shortlist.prompt.fitting import blaming
from shortlist.request import EncodeRequest
from shortlist.runtime.caches import KnownEmbeddings
from shortlist.runtime.model import LONG_CHARACTERS
from shortlist.types.response import Encoded, ModelInfo

_TO_TRUNCATE = "shorten it, or set `truncate` to cut its end off"


class ServedEncoder:
    def __init__(
        self, info: ModelInfo, framing: Framing, engine: EncoderEngine, spread: float = 1.0
    ) -> None:
        self.info = info
        self.framing = framing
        self.stats = engine.stats
        self.spread = spread
        """One minus the usual cosine of unrelated texts, which differs widely between models."""
        self.embeddings = KnownEmbeddings()
        self._engine = engine
        self._slow_thread = ThreadPoolExecutor(1, "slow")

    async def encode(self, request: EncodeRequest) -> Encoded:
        """Raises InvalidRequest before any text is encoded."""
        is_slow = sum(map(len, request.texts)) + len(request.query or "") > LONG_CHARACTERS
        threads = self._slow_thread if is_slow else None
        inputs = await asyncio.get_running_loop().run_in_executor(threads, self._inputs, request)
        return Encoded(
            outputs=await self.run(inputs),
            truncated=tuple(index for index, each in enumerate(inputs) if each.is_truncated),
            tokens=sum(len(each.tokens) for each in inputs),
            model=self.info.name,
            fingerprint=self.info.fingerprint,
            replay=self.info.replay,
        )

    async def run(self, inputs: Sequence[EncoderInput]) -> NDArray[np.float32]:
        """Returns a row per input."""
        return np.stack(await asyncio.wrap_future(self._engine.submit(inputs)))

    def close(self) -> None:
        self._slow_thread.shutdown()

    def _inputs(self, request: EncodeRequest) -> list[EncoderInput]:
        framing, query, inputs = self.framing, None, []
        if request.query is not None:
            with blaming("query"):
                query = framing.read(request.query)
            if not request.truncate:
                self._require_room("query", request.query, query, framing.room)
        for index, text in enumerate(request.texts):
            with blaming(field := f"texts[{index}]"):
                read = framing.read(text)
            if not request.truncate:
                self._require_room(
                    field, text, read, framing.room - len(query.tokens if query else ())
                )
            inputs.append(framing.pair(query, read) if query else framing.single(read))
            if not inputs[-1].tokens:
                raise InvalidRequest(field, "is empty")
        return inputs

    def _require_room(self, field: str, text: str, read: Tokenized, room: int) -> None:
        name, framing = self.info.name, self.framing
        if not read.is_whole:
            limit = f"{name} reads at most {framing.max_characters}"
            raise ContextExceeded(field, f"has {len(text)} characters, and {limit}; {_TO_TRUNCATE}")
        if len(read.tokens) > room:
            others = "the query and special tokens" if room < framing.room else "special tokens"
            limit = f"{name} has room for {room} of its {framing.max_tokens} beside {others}"
            raise ContextExceeded(field, f"has {len(read.tokens)} tokens; {limit}; {_TO_TRUNCATE}")
