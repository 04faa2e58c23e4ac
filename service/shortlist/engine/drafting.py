"""Fills a step's spare rows with guesses at the next tokens, where they are likely to pay.

Every token is still drawn as it would be without them. A guessed row is kept only if the draw turns
out to be its token, and so it can save a step but never change an output.
"""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice
from statistics import NormalDist
from string import ascii_lowercase, ascii_uppercase

from shortlist.engine.branch import Branch
from shortlist.engine.task import Task
from shortlist.errors import LimitExceeded, MaskError
from shortlist.model.protocol import StepCost
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.matcher import Matcher, allows

MATCH_LENGTHS = (1, 2, 3, 5, 8, 13)
"""The endings that are tried, in tokens."""
_MOST_OCCURRENCES = 12
_FEW_OCCURRENCES = 3
_CONTROL = b"\xff"  # No text has this byte.
# A copy may change the case, and starts after a quotation mark where its original had a space.
_FOLD = bytes.maketrans(f'{ascii_uppercase}"'.encode(), f"{ascii_lowercase} ".encode())


class Passage:
    """Tokens that are searched as bytes, since a word that is copied is often spelled anew."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self.text = self._folded = b""
        self._starts = [0]
        self._vocabulary = vocabulary

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = _pieces(tokens, self._vocabulary)
        self.tokens += tokens
        self.text += (more := b"".join(pieces))
        self._folded += more.translate(_FOLD)
        self._starts[-1:] = accumulate(map(len, pieces), initial=self._starts[-1])

    def ends_of(self, ending: bytes) -> Iterator[int]:
        """The offsets at which something follows it, the last first."""
        folded, limit = ending.translate(_FOLD), max(0, len(self.text) - 1)
        while (start := self._folded.rfind(folded, 0, limit)) >= 0:
            yield start + len(ending)
            limit = start + len(ending) - 1

    def token_after(self, ending: bytes, end: int) -> int | None:
        """The token with which a copy that has come so far would go on."""
        place = bisect_left(self._starts, end + 1)
        rest = self.text[end : self._starts[place]]
        if ending.islower() and not self.text[end - len(ending) : end].islower():
            rest = rest.lower()
        if rest == _pieces([token := self.tokens[place - 1]], self._vocabulary)[0]:
            return token
        return next(iter(self._vocabulary.spell(rest.decode(errors="ignore"))), None)


@dataclass(frozen=True)
class Sequel:
    """What followed the occurrences of an ending of `matched` tokens."""

    matched: int
    votes: Counter[int]
    passage: Passage
    """Where `token` was found."""

    @property
    def token(self) -> int:
        return self.votes.most_common(1)[0][0]

    @property
    def is_a_choice(self) -> bool:
        """Whether one place in a format went two ways, such as null or a string."""
        return self.matched > 2 and len(self.votes) == 2

    def share(self, token: int) -> float:
        return self.votes[token] / self.votes.total()


def look_up(
    tokens: Sequence[int],
    passages: Sequence[Passage],
    vocabulary: Vocabulary,
    allows: Callable[[int], bool],
) -> Sequel | None:
    """For the longest ending that is found. Among equals, the earlier passage wins."""
    pieces, best = _pieces(tokens[-MATCH_LENGTHS[-1] :], vocabulary), None
    for length in (length for length in MATCH_LENGTHS if length <= len(pieces)):
        ending = b"".join(pieces[-length:])
        if length == 1 and not ending.startswith(b" "):  # Part of a word occurs in too many.
            ending = b"".join(pieces[-2:])[-len(ending) - 1 :]
        places = ((passage, end) for passage in passages for end in passage.ends_of(ending))
        found = ((p.token_after(ending, end), p) for p, end in islice(places, _MOST_OCCURRENCES))
        sequels = [(token, p) for token, p in found if token is not None and allows(token)]
        # One or two occurrences would hide that there is a choice.
        if len(sequels) < (_FEW_OCCURRENCES if best and best.is_a_choice else 1):
            break
        votes = Counter(token for token, _ in sequels)
        best = Sequel(length, votes, dict(reversed(sequels))[votes.most_common(1)[0][0]])
    return best


def _pieces(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bytes]:
    return [vocabulary.pieces[token] or _CONTROL for token in tokens]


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
        self._literals = task.format.literals
        self._prompt = Passage(vocabulary)
        self._prompt.extend(task.prompt.tokens)
        rare = max(1, len(task.prompt.tokens) // _TOKENS_A_RARE_ONE)
        self._common = {
            token for token, count in Counter(task.prompt.tokens).items() if count > rare
        }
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


_MOST_GUESSED_ROWS = 32
_MARGIN = 1.2  # A guess that would only break even is not worth the errors in its estimate.
_STILL_WANTED = 0.9
"""Under pruning, the chance that a branch is still worth its rows one draw later."""
_PROMPT_STANDS = 0.9
"""The chance that healing leaves a prompt as it was."""
_TIME_FOR_GUESSING = 0.005
"""The share of a step that guessing may take, beyond the time that it has saved."""


class DraftBudget:
    """A right guess saves its branch a pass over the weights. A wrong one wastes its rows."""

    def __init__(self, rows: int, branches: int, cost: StepCost) -> None:
        self.saving = cost.seconds_per_pass / branches
        """The branches of a step share its pass, so in a crowd few guesses pay."""
        self._left = min(rows, _MOST_GUESSED_ROWS)
        self._a_row = cost.seconds_per_token

    def would_pay(self, rows: int, chance: float) -> bool:
        waste = (1 - chance) * rows * self._a_row
        return rows <= self._left and chance * self.saving > _MARGIN * waste

    def take(self, rows: int) -> None:
        self._left -= rows


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    """To evaluate after the branch's own: each guess, and the tokens that it would force."""
    guesses: dict[int, Guess] = field(default_factory=dict)
    """By place. The last may have been given no row, and is there to learn from."""


class Drafter:
    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._guesser = Guesser(task, vocabulary)
        self._pieces = vocabulary.pieces
        self._still_wanted = _STILL_WANTED if task.prunes else 1.0
        self._saving = 0.0
        self._credit: float | None = None
        """Seconds that it may spend. This is what stops it where masks are slow."""

    def draft(self, branch: Branch, chance: float, spare: DraftBudget) -> Draft:
        """`chance` is that the branch's next draw is wanted at all."""
        draft, self._saving = Draft(), spare.saving
        credit = spare.saving / 2 if self._credit is None else self._credit
        deadline = time.perf_counter() + credit + _TIME_FOR_GUESSING * spare.saving
        # If the draw goes that way too, it will meet the same.
        with suppress(MaskError, LimitExceeded):
            self._extend(draft, branch, chance, spare, deadline)
        self._credit = deadline - time.perf_counter()
        return draft

    def learn(self, draft: Draft, lengths: Mapping[Branch, int]) -> None:
        """Takes the branches that came of it, each with how many tokens it has evaluated."""
        assert self._credit is not None
        kept = max(lengths.values())
        for place, guess in draft.guesses.items():
            if place <= kept:
                drawn = (b.tokens[place : place + 1] for b in lengths if lengths[b] >= place)
                self._guesser.learn(guess, was_right=[guess.token] in drawn)
                self._credit += self._saving * (place < kept)

    def _extend(
        self, draft: Draft, branch: Branch, chance: float, spare: DraftBudget, deadline: float
    ) -> None:
        if healing := branch.healing:
            run = _rows_for(healing.token, branch.scout(), branch.room - 1)
            if spare.would_pay(len(run), chance * _PROMPT_STANDS):
                spare.take(len(run))
                draft.tokens += run
            return
        if (room := branch.room - 1) < 1 or time.perf_counter() > deadline:
            return
        self._guesser.read(branch)
        scout, recent = branch.scout(), branch.tokens[-MATCH_LENGTHS[-1] :]
        while time.perf_counter() < deadline and not (scout and scout.is_complete()):
            mask = scout.allowed() if scout else None
            peek = partial(branch.peek, len(draft.guesses))
            if not (guess := self._guesser.guess(recent + draft.tokens, mask, peek)):
                return
            draft.guesses[len(branch.tokens) + len(draft.tokens)] = guess
            chance *= self._guesser.chance(guess) * self._still_wanted
            if not (self._pieces[guess.token] and spare.would_pay(1, chance)):
                return
            if scout:
                scout.advance(guess.token)
            run = _rows_for(guess.token, scout, room)
            if len(draft.tokens) + len(run) > room or not spare.would_pay(len(run), chance):
                return
            spare.take(len(run))
            draft.tokens += run


def _rows_for(token: int, scout: Matcher | None, room: int) -> list[int]:
    """The token, and those that a scout past it is forced through. An answer's last needs none."""
    if scout is None:
        return [token]
    forced = scout.forced()[:room]
    for each in forced:
        scout.advance(each)
    return [token, *forced][: -1 if scout.is_complete() else None]
