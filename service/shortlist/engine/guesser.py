"""Guesses one job's next draws, and learns how far to trust each kind of guess."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from shortlist.engine.branch import Branch
from shortlist.engine.lookup import MATCH_LENGTHS, Passage, Sequel, look_up
from shortlist.engine.task import Task
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.matcher import allows

Kind = int | str
Peek = Callable[[], float | None]
"""The random number that the draw will use, if one alone decides it."""

_PRIORS: dict[Kind, float] = {
    # The token that followed an ending of so many tokens.
    **dict(zip(MATCH_LENGTHS, (0.2, 0.3, 0.6, 0.75, 0.88, 0.92), strict=True)),
    # Inside a value of a format:
    "value of one example": 0.15,
    "value of others": 0.6,
    "value goes on": 0.88,
    "quotation ends": 0.7,
    "value ends": 0.45,
}
"""How often each kind was right for SmolLM2-360M, on extraction, sums, copying and essays."""
_PRIOR_WEIGHT = 4
_PASSAGES = 24
_ERROR_OF_A_SHARE = NormalDist(0, 0.2)
"""How far the model's probability of a token lies from its share of the occurrences."""
_TOKENS_A_RARE_ONE = 500


@dataclass(frozen=True)
class Guess:
    token: int
    kind: Kind
    weight: float = 1.0
    """Below 1 where the occurrences that it comes from disagree."""


class Guesser:
    """It draws on the prompt, on what the job's branches wrote, and on the format's literals."""

    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._literals = task.literals
        self._prompt = Passage(vocabulary)
        self._prompt.extend(task.prompt)
        rare = max(1, len(task.prompt) // _TOKENS_A_RARE_ONE)
        self._common = {token for token, count in Counter(task.prompt).items() if count > rare}
        self._written: dict[Branch, Passage] = {}
        """The latest last."""
        self._tries = dict.fromkeys(_PRIORS, float(_PRIOR_WEIGHT))
        self._hits = {kind: prior * _PRIOR_WEIGHT for kind, prior in _PRIORS.items()}

    def read(self, branch: Branch) -> None:
        """Takes in what a branch has written. The guesses that follow are for that branch."""
        passage = self._written.pop(branch, None) or Passage(self._vocabulary)
        passage.extend(branch.tokens[len(self._prompt.tokens) + len(passage.tokens) :])
        self._written[branch] = passage
        if len(self._written) > _PASSAGES:
            del self._written[next(iter(self._written))]

    def guess(self, tokens: Sequence[int], allowed: bytes | None, peek: Peek) -> Guess | None:
        """The draw after `tokens`, under a mask if there is one."""
        passages = [*reversed(self._written.values()), self._prompt]
        sequel = look_up(
            tokens, passages, self._vocabulary, lambda t: allowed is None or allows(allowed, t)
        )
        closer = self._closer(passages[0])
        if closer is None or not (allowed and allows(allowed, closer)):
            return _from_sequel(sequel, sequel.matched, peek) if sequel else None
        pieces = self._vocabulary.pieces
        if pieces[tokens[-1]].endswith(pieces[closer][:1]):  # A quotation mark that opens it.
            return self._start_of_value(sequel) if sequel else None
        if sequel is None:
            return Guess(closer, "value ends")
        if self._is_past_the_quotation(sequel):
            return Guess(closer, "quotation ends")
        return _from_sequel(sequel, "value goes on", peek)

    def chance(self, guess: Guess) -> float:
        return min(0.99, guess.weight * self._hits[guess.kind] / self._tries[guess.kind])

    def learn(self, guess: Guess, *, was_right: bool) -> None:
        self._tries[guess.kind] += guess.weight
        self._hits[guess.kind] += was_right

    def _closer(self, own: Passage) -> int | None:
        """The first token of the format's next literal."""
        unwritten = (each for each in self._literals if self._vocabulary.join(each) not in own.text)
        literal = next(unwritten, None) or next(reversed(self._literals), None)
        return literal[0] if literal else None

    def _start_of_value(self, sequel: Sequel) -> Guess:
        """A sibling's value is worth a try. A worked example's is not, unless it recurs."""
        token = sequel.token
        is_stale = sequel.passage is self._prompt and sequel.votes[token] == 1
        kind = "value of one example" if is_stale else "value of others"
        return Guess(token, kind, sequel.share(token))

    def _is_past_the_quotation(self, sequel: Sequel) -> bool:
        """Values are the prompt's rare words. The common ones are what stands between them."""
        is_quoted = sequel.passage is self._prompt and sequel.matched < MATCH_LENGTHS[-1]
        return is_quoted and sequel.token in self._common


def _from_sequel(sequel: Sequel, kind: Kind, peek: Peek) -> Guess:
    if sequel.is_a_choice and (uniform := peek()) is not None:
        # The sampler lays the tokens out in order, so a low number draws the first.
        first, second = sorted(sequel.votes)
        chance = _ERROR_OF_A_SHARE.cdf(sequel.share(first) - uniform)
        return Guess(first, kind, chance) if chance > 0.5 else Guess(second, kind, 1 - chance)
    # A split vote proved less sure than its share.
    return Guess(sequel.token, kind, math.pow(sequel.share(sequel.token), 1.5))
