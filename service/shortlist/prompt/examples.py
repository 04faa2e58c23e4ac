"""Finds the examples that are nearest to a message, and puts them into a conversation."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shortlist.postings import Integers, Postings, hashes
from shortlist.types.answer import Example
from shortlist.types.request import Examples, Message
from shortlist.words import words

_COMPARED_CHARACTERS = 10_000


class ExampleIndex:
    """Nearness is the cosine between sets of words and word pairs, each weighted by its rarity."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = tuple((example.input, _output(example)) for example in examples)
        each = [_terms(example.input) for example in examples]
        owners = np.repeat(np.arange(len(each)), [len(terms) for terms in each])
        self._postings = postings = Postings(np.concatenate(each), owners)
        _, counts = np.unique(postings.keys, return_counts=True)
        squared_rarities = np.repeat(np.log1p(len(each) / counts) ** 2, counts)
        lengths = np.sqrt(np.bincount(postings.owners, squared_rarities))
        self._weights = squared_rarities / lengths[postings.owners]

    def nearness(self, message: str) -> NDArray[np.float64]:
        """Of each example, times a factor that depends on the message alone."""
        _, entries = self._postings.find(_terms(message))
        owners = self._postings.owners[entries]
        return np.bincount(owners, self._weights[entries], len(self._examples)).astype(float)

    def nearest(self, message: str, count: int) -> Examples:
        """The nearest is last. Of two that are as near, the earlier counts as nearer."""
        order = np.argsort(-self.nearness(message), kind="stable")[:count]
        return tuple(self._examples[place] for place in reversed(order))


def with_examples(messages: Sequence[Message], examples: Examples) -> tuple[Message, ...]:
    """They come after the system's turn, so that the conversation stays whole."""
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
