"""What the labelled examples have to say of a value that a candidate gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shortlist.postings import Postings, hashes
from shortlist.scoring.tagger import Sentence, Tagger, Tags
from shortlist.types.answer import Example
from shortlist.types.facts import facts_of, spelling

_SHARPNESS = 3
"""An example's vote is this power of its nearness."""


@dataclass(frozen=True)
class Evidence:
    """For one request."""

    sentence: Sentence
    tags: Tags
    votes: NDArray[np.float64]
    """Each example's share."""
    facts: Postings

    def votes_for(self, field: str, value: object) -> NDArray[np.float64]:
        """Those of the examples that have this value in this field."""
        _, entries = self.facts.find(hashes([_fact(field, value)]))
        return self.votes[self.facts.owners[entries]]


class Precedents:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._tagger = Tagger(examples)
        each = [facts_of(example.answer) for example in examples]
        facts = (_fact(fact.field, fact.value) for own in each for fact in own)
        owners = np.repeat(np.arange(len(each)), [len(own) for own in each])
        self._facts = Postings(hashes(facts), owners)

    def about(self, source: str, nearness: NDArray[np.float64]) -> Evidence:
        sentence, votes = Sentence(source), nearness**_SHARPNESS
        return Evidence(
            sentence, self._tagger.tags(sentence), votes / (votes.sum() or 1), self._facts
        )


def _fact(field: str, value: object) -> str:
    return f"{field}={spelling(value)}"
