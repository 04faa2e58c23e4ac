"""Finds the examples that are nearest to a message, and puts them into a conversation."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest
from shortlist.postings import Integers, Postings, hashes
from shortlist.prompt.precedents import Precedents
from shortlist.request import AllExamples, Examples, Message
from shortlist.types.answer import Example
from shortlist.words import words

Nearness = NDArray[np.float64]
"""How near a message is to each of some texts. Higher is nearer."""

_COMPARED_CHARACTERS = 10_000


class ExampleIndex:
    """Its own nearness is the cosine between sets of words and word pairs, weighted by rarity."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = tuple((example.input, _output(example)) for example in examples)
        self.inputs = tuple(example.input for example in examples)
        each = [_terms(example.input) for example in examples]
        owners = np.repeat(np.arange(len(each)), [len(terms) for terms in each])
        self._postings = postings = Postings(np.concatenate(each), owners)
        _, counts = np.unique(postings.keys, return_counts=True)
        squared_rarities = np.repeat(np.log1p(len(each) / counts) ** 2, counts)
        lengths = np.sqrt(np.bincount(postings.owners, squared_rarities))
        self._weights = squared_rarities / lengths[postings.owners]

    def nearness(self, message: str) -> Nearness:
        """Each example's cosine with the message, times a factor that is the same for all."""
        _, entries = self._postings.find(_terms(message))
        owners = self._postings.owners[entries]
        return np.bincount(owners, self._weights[entries], len(self.examples)).astype(float)

    def nearest(self, nearness: Nearness, count: int) -> Examples:
        """The nearest examples, with the very nearest last. In a tie, the earlier one is nearer."""
        order = np.argsort(-nearness, kind="stable")[:count]
        return tuple(self.examples[place] for place in reversed(order))


@dataclass(frozen=True)
class Indexed:
    index: ExampleIndex
    precedents: Precedents | None
    size: int
    """In bytes, including the IndexExamples that is its key in the cache."""


@dataclass(frozen=True)
class IndexExamples:
    """A sandbox call that checks a request's examples and indexes them. Raises InvalidRequest."""

    constraint: Constraint | None
    examples: AllExamples
    for_ranker: bool

    @property
    def warm_up(self) -> "IndexExamples":
        return IndexExamples(self.constraint and self.constraint.example(), (("1", "1"),), True)

    def run(self, libraries: Libraries) -> Indexed:
        reader, examples = ExampleReader(self.constraint), []
        for place, (input, output) in enumerate(self.examples):
            try:
                examples.append(reader.read(input, output))
            except InvalidRequest as error:
                raise InvalidRequest(f"examples[{place}].{error.field}", error.problem) from None
        parts = ExampleIndex(examples), Precedents(examples) if self.for_ranker else None
        return Indexed(*parts, len(pickle.dumps(parts)) + len(pickle.dumps(self)))


def with_examples(messages: Sequence[Message], examples: Examples) -> tuple[Message, ...]:
    """Inserts the examples after the system messages, so that the conversation stays whole."""
    start = next((at for at, m in enumerate(messages) if m.role != "system"), len(messages))
    turns = [
        Message(role, said) if isinstance(said, str) else said
        for example in examples
        for role, said in zip(("user", "assistant"), example, strict=True)
    ]
    return (*messages[:start], *turns, *messages[start:])


def _output(example: Example) -> str | Message:
    if (prose := example.answer.prose) is None:
        return example.text
    return Message("assistant", prose, tool_calls=example.answer.tool_calls)


def _terms(text: str) -> Integers:
    singles = [word.casefold() for word in words(text[:_COMPARED_CHARACTERS])]
    return np.unique(hashes({*singles, *map(" ".join, pairwise(singles))}))
