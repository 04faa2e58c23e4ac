"""An encoder with chosen outputs, for `scripted_server(others=...)`. A token is a byte."""

import numpy as np

from shortlist.engine.encoding import EncoderEngine
from shortlist.model.framing import Framing
from shortlist.runtime.encoder import ServedEncoder
from shortlist.types.response import Kernels, ModelInfo, ModelKind, Replay
from tests.support.scripted import Holdable

START, BETWEEN = 256, 257


def letters(text):
    """An embedding: how often the text has a, b and c, and then a 1."""
    return [*map(text.count, "abc"), 1]


def shared_words(query, text):
    """A reranker's score."""
    return [len({*query.split()} & {*text.split()})]


class ScriptedEncoder(Holdable):
    """Its input is START and a text, or START, a query, BETWEEN and a text."""

    batch_tokens = 32

    def __init__(self, script=letters, *, reranks=False, max_tokens=64):
        self.script, self.reranks, self.max_tokens = script, reranks, max_tokens
        self.batches = []
        """Each is a list of inputs, and an input is a list of its one or two texts."""

    @classmethod
    def reranker(cls, script=shared_words, **options):
        return cls(script, reranks=True, **options)

    @property
    def texts(self):
        return [texts[-1] for batch in self.batches for texts in batch]

    def encode(self, inputs):
        self.wait_for_turn()
        assert len(inputs) == 1 or sum(len(each.tokens) for each in inputs) <= self.batch_tokens
        assert all(
            each.tokens[0] == START and len(each.tokens) <= self.max_tokens for each in inputs
        )
        spelled = ("".join(map(chr, each.tokens[1:])).split(chr(BETWEEN)) for each in inputs)
        batch = [[t.encode("latin-1").decode(errors="ignore") for t in texts] for texts in spelled]
        self.batches.append(batch)
        return [np.array(self.script(*texts), np.float32) for texts in batch]

    def served(self, name, turns):
        kind = ModelKind.RERANKER if self.reranks else ModelKind.EMBEDDER
        facts = f"f{name}", Replay.EXACT, f"d{name}", Kernels(), self.max_tokens
        info = ModelInfo(name, kind, *facts, 0 if self.reranks else len(self.script("")))
        between = [BETWEEN] * self.reranks
        framing = Framing(lambda text: [*text.encode()], self.max_tokens, [START], [], between)
        return ServedEncoder(info, framing, EncoderEngine(self, turns))
