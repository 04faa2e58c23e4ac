"""A model with chosen logits, which also holds the engine to the Model contract."""

import math
import threading
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from harness.servers import read_metric
from harness.vocabularies import longest_match_vocabulary
from shortlist.access import Tokens
from shortlist.engine.encoding import EncoderEngine
from shortlist.engine.engine import Engine
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.turns import Turns
from shortlist.errors import InvalidRequest
from shortlist.limits import STATE_WINDOW_TOKENS
from shortlist.model.protocol import State, StepCost
from shortlist.prompt.renderer import ChatRenderer
from shortlist.runtime.model import ServedModel
from shortlist.runtime.registry import Registry
from shortlist.sandbox.sandbox import Sandbox
from shortlist.server.lifecycle import Server, in_background
from shortlist.server.settings import NetworkSettings
from shortlist.types.response import Kernels, ModelInfo, ModelKind, Replay
from shortlist_client import Client, NoValidCandidate

WORDS = ["yes", "no", "car", "pet", "truck", "go E", "ND N", "OW x", "OT", "</think>"]
END, OTHER_END = 256, 257
PIECES = [*(bytes([byte]) for byte in range(256)), b"", b"", *(word.encode() for word in WORDS)]
VOCABULARY = longest_match_vocabulary(PIECES, (END, OTHER_END))
MARK = "\x02"
"""Ends a prompt. A script sees what follows it."""
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}" + MARK
TEMPLATE_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def logits_for(probabilities):
    """Keys are tokens or their text. The rest get almost nothing."""
    logits = np.full(len(PIECES), -30, np.float32)
    for key, probability in probabilities.items():
        token = key if isinstance(key, int) else PIECES.index(key.encode())
        logits[token] = math.log(probability)
    return logits


def table(rows):
    """A script from the text so far to probabilities. After any other text, the end is certain."""
    return lambda text: logits_for(rows.get(text.decode(errors="replace"), {END: 1}))


def after_endings(vocabulary, rows):
    """A script on any vocabulary. The longest key that the text ends with gives the probabilities.

    Tokens are named by piece or spelling. With no such key, the end is certain.
    """
    named = {piece.decode(errors="replace"): t for t, piece in enumerate(vocabulary.pieces)}
    named |= {"": vocabulary.end_tokens[0], **vocabulary.controls}

    def script(text):
        fitting = [ending for ending in rows if text.endswith(ending.encode())]
        logits = np.full(len(vocabulary.pieces), -30, np.float32)
        for name, probability in (rows[max(fitting, key=len)] if fitting else {"": 1}).items():
            logits[named[name]] = math.log(probability)
        return logits

    return script


def saying(texts):
    """A script that says each text with the given probability, a byte at a time."""
    spelled = {(t if isinstance(t, bytes) else t.encode()): p for t, p in texts.items()}

    def script(so_far):
        weights = {}
        for text, probability in spelled.items():
            if text.startswith(so_far):
                token = text[len(so_far)] if len(text) > len(so_far) else END
                weights[token] = weights.get(token, 0) + probability
        return logits_for(weights or {END: 1})

    return script


def babbling(letters="abc", ending=0.5):
    """A script whose probabilities are a hash of the text so far."""

    def script(text):
        weights = np.random.default_rng(zlib.crc32(text)).random(len(letters) + 1) ** 3 + 1e-3
        return logits_for({**dict(zip(letters, weights, strict=False)), END: weights[-1] * ending})

    return script


def quoting(passage, faithful=0.85):
    """A script that mostly goes on as the passage does after the last two bytes, or babbles."""
    babble, passage = babbling(ending=0.1), passage.encode()

    def script(text):
        logits = babble(text)
        if 0 <= (at := passage.find(text[-2:])) < len(passage) - 2:
            others = np.exp(logits).sum() * faithful / (1 - faithful)
            logits[passage[at + len(text[-2:])]] = math.log(others)
        return logits

    return script


def stuck(text):
    """A model that would list "a" for ever. Its second choice is the next letter."""
    if text.endswith((b'["', b' "')):
        return logits_for({"a": 0.9, "b": 0.06, "c": 0.03, "d": 0.01})
    return logits_for({",": 0.9, " ": 0.04, '"': 0.03, "[": 0.02, "]": 1e-6})


def endless(text):
    return logits_for({"a": 0.5, "b": 0.5})


class Holdable:
    turnstile = None
    """If it is a semaphore, each step waits for it."""
    is_waiting = False

    def hold(self):
        self.turnstile = threading.Semaphore(0)

    def release(self):
        turnstile, self.turnstile = self.turnstile, None
        if turnstile:
            turnstile.release()

    def wait_for_turn(self):
        if turnstile := self.turnstile:
            self.is_waiting = True
            turnstile.acquire()
            self.is_waiting = False


class ScriptedStates(Holdable):
    """A token's state tells the token, its word so far, and the word before."""

    batch_tokens = STATE_WINDOW_TOKENS

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.is_readable = True
        self.inputs = 0

    def encode(self, inputs):
        if not self.is_readable:
            raise InvalidRequest("model", "has no states")
        assert sum(len(each.tokens) for each in inputs) <= self.batch_tokens
        self.wait_for_turn()
        self.inputs += len(inputs)
        return [np.array([*self._rows(each.tokens)], np.float32) for each in inputs]

    def _rows(self, tokens):
        for end in range(1, len(tokens) + 1):
            *_, before, word = b"", *self.vocabulary.join(tokens[:end]).split(b" ")
            yield np.concatenate([_vector(before), _vector(word), _vector(word[-1:])])


@cache
def _vector(text):
    return np.random.default_rng(zlib.crc32(text)).normal(size=16)


class ScriptedModel(Holdable):
    max_batch_tokens = 32
    step_cost = StepCost(16.0, 1.0)  # So slow that the time for guessing never counts.

    def __init__(
        self,
        script=endless,
        *,
        vocabulary=VOCABULARY,
        cells=4096,
        sequences=32,
        can_trim=True,
        can_roll_back=True,
    ):
        self.vocabulary = vocabulary
        self.states = ScriptedStates(vocabulary)
        self.script, self.cells, self.sequences, self.can_trim = script, cells, sequences, can_trim
        self.can_roll_back = can_roll_back
        self.held = {}
        self.last_starts = {}
        self.rows = 0
        self.steps = 0

    def has_room(self, cells):
        room, held = self.cells - cells, self.held.values()
        return sum(map(len, held)) <= room or len(set(map(id, chain(*held)))) <= room

    def decode(self, spans):
        self.wait_for_turn()
        self.steps += 1
        rows = sum(len(span.tokens) for span in spans)
        assert 0 < rows <= self.max_batch_tokens and self.has_room(rows)
        self.rows += rows
        self.last_starts = {s.sequence: len(self.held.get(s.sequence, [])) for s in spans}
        logits = []
        assert len(self.last_starts) == len(spans)
        for span in spans:
            assert 0 <= span.sequence < self.sequences
            held = self.held.setdefault(span.sequence, [])
            for place, token in enumerate(span.tokens):
                held.append([token])
                if place >= len(span.tokens) - span.outputs:
                    text = self.vocabulary.join([cell[0] for cell in held])
                    logits.append(self.script(text.rpartition(MARK.encode())[2]))
        return logits

    def fork(self, source, target, length):
        assert target not in self.held and self.serves(source, length)
        self.held[target] = self.held[source][:length]

    def truncate(self, sequence, length):
        assert self.serves(sequence, length)
        del self.held[sequence][length:]

    def serves(self, sequence, length):
        whole = len(self.held[sequence])
        recent = self.last_starts.get(sequence, whole) if self.can_roll_back else whole
        return (1 if self.can_trim else recent) <= length <= whole

    def free(self, sequence):
        self.held.pop(sequence, None)
        self.last_starts.pop(sequence, None)

    def state_bytes(self, sequence):
        return self.save(sequence).data.nbytes

    def save(self, sequence):
        tokens = np.array(self.held[sequence], np.int32).ravel()
        return State(tokens.view(np.uint8), len(tokens))

    def restore(self, sequence, state, length):
        assert sequence not in self.held and self.has_room(state.length)
        assert self.can_trim or length == state.length
        self.held[sequence] = [[token] for token in state.data.view(np.int32)[:length].tolist()]


@dataclass
class Scripted:
    model: ScriptedModel
    server: Server
    addresses: dict
    client: Client
    engine: Engine

    def ask(self, script, prompt="Go", **options):
        """The response, whether or not a candidate is valid."""
        self.model.script = script
        return respond(self.client, prompt, **{"seed": 1, "temperature": 1} | options)

    def metric(self, name, **labels):
        return read_metric(self.addresses["metrics"], name, **labels)

    def stream(self, script, prompt="Go", **options):
        self.model.script = script
        return self.client.stream(prompt, **{"seed": 1, "temperature": 1} | options)


def respond(client, prompt, **options):
    try:
        return client.generate(prompt, **options).response
    except NoValidCandidate as error:
        return error.response


@contextmanager
def scripted_server(
    *,
    template=TEMPLATE,
    max_running=8,
    max_queued=64,
    tokens=(),
    network=None,
    draft=True,
    others=None,
    **shape,
):
    """The real server, on real sockets, but for its model. `others` are more models, by name."""
    model, served = ScriptedModel(**shape), []

    def serve(name, own, turns):
        if not isinstance(own, ScriptedModel):
            return own.served(name, turns)
        scheduler = Scheduler(own, max_running=max_running, cache_bytes=1 << 20, draft=draft)
        engine = Engine(scheduler, own.vocabulary, turns)
        renderer = ChatRenderer(own.vocabulary, template, TEMPLATE_TOKENS)
        mark = "" if own is model else name
        facts = f"f{mark}", Replay.EXACT, f"d{mark}", Kernels(), own.cells
        info = ModelInfo(name, ModelKind.GENERATOR, *facts)
        states = EncoderEngine(own.states, turns)
        return ServedModel(info, renderer, engine, states, Sandbox(own.vocabulary))

    def build(on_death):
        turns, models = Turns(on_death), {"scripted": model, **(others or {})}
        served.extend(serve(name, own, turns) for name, own in models.items())
        limits = {"max_running": dict.fromkeys(models, max_running), "max_queued": max_queued}
        return Registry(served, turns, served[0].sandbox, **limits, references={})

    anywhere = dict.fromkeys(("listen", "http", "metrics"), "127.0.0.1:0")
    server = Server(
        build, NetworkSettings(**anywhere | {"grace": 0} | (network or {})), Tokens(tokens)
    )
    with in_background(server) as addresses, Client(addresses["grpc"], retries=0) as client:
        try:
            yield Scripted(model, server, addresses, client, served[0].engine)
        finally:
            for each in (model, *(others or {}).values()):
                each.release()
