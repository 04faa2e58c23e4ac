"""Fills a step's spare batch tokens with draft tokens: guesses at what a branch will draw next.

`look_up` finds what followed the branch's last tokens elsewhere, a `Guesser` learns how far to
trust each kind of guess, and a `Drafter` decides which guesses are worth their cost. Every token is
still drawn as it would be without them. A draft token's logits are used only if the draw turns out
to be that token, so drafting can save a step but never change an output.
"""

import math
import sys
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
from shortlist.types.constraint import Matcher, allows

_MATCH_LENGTHS = (1, 2, 3, 5, 8, 13)
"""The lengths of the suffixes that are looked up, in tokens."""
_MOST_OCCURRENCES = 12
_FEW_OCCURRENCES = 3
_CONTROL = b"\xff"  # No text has this byte.
# A copy may change the case, and starts after a quotation mark where its original had a space.
_FOLD = bytes.maketrans(f'{ascii_uppercase}"'.encode(), f"{ascii_lowercase} ".encode())

Kind = int | str
Peek = Callable[[], float | None]
"""Gives the random number that the draw will use, if a single number decides it."""

_PRIORS: dict[Kind, float] = {
    # The token that followed a suffix of so many tokens.
    **dict(zip(_MATCH_LENGTHS, (0.2, 0.3, 0.6, 0.75, 0.88, 0.92), strict=True)),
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
_WINDOW_BYTES = 4096
"""How far back a branch's own text is searched, so that a long answer makes no step slower."""
_ERROR_OF_A_SHARE = NormalDist(0, 0.2)
"""How far the model's probability of a token lies from its share of the occurrences."""
_TOKENS_PER_RARE_USE = 500
"""A token is rare in a prompt if it occurs at most once per this many tokens."""

_MOST_DRAFT_TOKENS = 32
_MARGIN = 1.2  # A guess that would only break even is not worth the errors in its estimate.
_STILL_WANTED = 0.9
"""Under pruning, the chance that a branch is still wanted one draw later."""
_PROMPT_STANDS = 0.9
"""The chance that healing leaves a prompt as it was."""
_TIME_FOR_GUESSING = 0.005
"""The share of a step that guessing may take, beyond the time that it has saved."""


class Passage:
    """Tokens that are searched as bytes, since a copied word is often tokenized differently."""

    def __init__(self, vocabulary: Vocabulary, start: int = 0, window: int = sys.maxsize) -> None:
        """`start` is its position in its branch. Only the last `window` bytes are searched."""
        self.end = start
        self._window = window
        self._tokens: list[int] = []
        self._text, self._folded = bytearray(), bytearray()
        self._starts = [0]
        self._vocabulary = vocabulary
        self._literals_found = self._searched = 0
        self._next_tokens: dict[tuple[int, bool], int | None] = {}

    def extend(self, tokens: Sequence[int]) -> None:
        pieces = _pieces(tokens, self._vocabulary)
        self.end += len(tokens)
        self._tokens += tokens
        self._text += (more := b"".join(pieces))
        self._folded += more.translate(_FOLD)
        self._starts[-1:] = accumulate(map(len, pieces), initial=self._starts[-1])

    def first_missing(self, literals: Sequence[Sequence[int]]) -> Sequence[int] | None:
        """The first literal that the text lacks. Always give the same literals."""
        for literal in literals[self._literals_found :]:
            text = self._vocabulary.join(literal)
            if self._text.find(text, max(0, self._searched - len(text))) < 0:
                self._searched = len(self._text)
                return literal
            self._literals_found, self._searched = self._literals_found + 1, 0
        return None

    def ends_of(self, suffix: bytes) -> Iterator[int]:
        """The end offsets of the suffix's occurrences that have text after them, last first."""
        folded, limit = suffix.translate(_FOLD), max(0, len(self._text) - 1)
        first = max(0, limit - self._window)
        while (start := self._folded.rfind(folded, first, limit)) >= 0:
            yield start + len(suffix)
            limit = start + len(suffix) - 1

    def token_after(self, suffix: bytes, end: int) -> int | None:
        """The token that would continue a copy of the text up to the offset `end`."""
        key = end, suffix.islower() and not self._text[end - len(suffix) : end].islower()
        if key not in self._next_tokens:
            self._next_tokens[key] = self._token_at(*key)
        return self._next_tokens[key]

    def _token_at(self, end: int, is_lowered: bool) -> int | None:
        place = bisect_left(self._starts, end + 1)
        rest = bytes(self._text[end : self._starts[place]])
        if is_lowered:
            rest = rest.lower()
        if rest == _pieces([token := self._tokens[place - 1]], self._vocabulary)[0]:
            return token
        return next(iter(self._vocabulary.spell(rest.decode(errors="ignore"))), None)


@dataclass(frozen=True)
class Follower:
    """What followed the occurrences of a suffix of `matched` tokens."""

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
) -> Follower | None:
    """What followed the longest suffix of `tokens` that is found. Earlier passages win ties."""
    pieces, best = _pieces(tokens[-_MATCH_LENGTHS[-1] :], vocabulary), None
    for length in (length for length in _MATCH_LENGTHS if length <= len(pieces)):
        suffix = b"".join(pieces[-length:])
        if length == 1 and not suffix.startswith(b" "):  # Part of a word occurs in too many.
            suffix = b"".join(pieces[-2:])[-len(suffix) - 1 :]
        places = ((passage, end) for passage in passages for end in passage.ends_of(suffix))
        found = ((p.token_after(suffix, end), p) for p, end in islice(places, _MOST_OCCURRENCES))
        followers = [(token, p) for token, p in found if token is not None and allows(token)]
        # One or two occurrences would hide that there is a choice.
        if len(followers) < (_FEW_OCCURRENCES if best and best.is_a_choice else 1):
            break
        votes = Counter(token for token, _ in followers)
        best = Follower(length, votes, dict(reversed(followers))[votes.most_common(1)[0][0]])
    return best


def _pieces(tokens: Sequence[int], vocabulary: Vocabulary) -> list[bytes]:
    return [vocabulary.pieces[token] or _CONTROL for token in tokens]


@dataclass(frozen=True)
class Guess:
    token: int
    kind: Kind
    weight: float = 1.0
    """Below 1 if the occurrences behind the guess disagree."""


class Guesser:
    """Guesses from the prompt, what the job's branches wrote, and the format's literals."""

    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._literals = task.format.literals
        self._prompt = Passage(vocabulary)
        self._prompt.extend(task.prompt.tokens)
        rare = max(1, len(task.prompt.tokens) // _TOKENS_PER_RARE_USE)
        self._common = {
            token for token, count in Counter(task.prompt.tokens).items() if count > rare
        }
        self._written: dict[Branch, Passage] = {}
        """The most recently read comes last."""
        self._tries = dict.fromkeys(_PRIORS, float(_PRIOR_WEIGHT))
        self._hits = {kind: prior * _PRIOR_WEIGHT for kind, prior in _PRIORS.items()}

    def read(self, branch: Branch) -> None:
        """Takes in what a branch has written. The guesses that follow are for that branch."""
        start = max(self._prompt.end, len(branch.tokens) - _WINDOW_BYTES)
        passage = self._written.pop(branch, None) or Passage(self._vocabulary, start, _WINDOW_BYTES)
        passage.extend(branch.tokens[passage.end :])
        self._written[branch] = passage
        if len(self._written) > _PASSAGES:
            del self._written[next(iter(self._written))]

    def guess(self, tokens: Sequence[int], allowed: bytes | None, peek: Peek) -> Guess | None:
        """Guesses the draw after `tokens`, under the mask `allowed` if there is one."""
        passages = [*reversed(self._written.values()), self._prompt]
        follower = look_up(
            tokens, passages, self._vocabulary, lambda t: allowed is None or allows(allowed, t)
        )
        closer = self._closer(passages[0])
        if closer is None or not (allowed and allows(allowed, closer)):
            return _from_follower(follower, follower.matched, peek) if follower else None
        pieces = self._vocabulary.pieces
        if pieces[tokens[-1]].endswith(pieces[closer][:1]):  # A quotation mark that opens it.
            return self._start_of_value(follower) if follower else None
        if follower is None:
            return Guess(closer, "value ends")
        if self._is_past_the_quotation(follower):
            return Guess(closer, "quotation ends")
        return _from_follower(follower, "value goes on", peek)

    def chance(self, guess: Guess) -> float:
        return min(0.99, guess.weight * self._hits[guess.kind] / self._tries[guess.kind])

    def learn(self, guess: Guess, *, was_right: bool) -> None:
        self._tries[guess.kind] += guess.weight
        self._hits[guess.kind] += was_right

    def _closer(self, own: Passage) -> int | None:
        """The first token of the format's next literal."""
        literal = own.first_missing(self._literals) or next(reversed(self._literals), None)
        return literal[0] if literal else None

    def _start_of_value(self, follower: Follower) -> Guess:
        """A sibling's value is worth a try. A worked example's is not, unless it recurs."""
        token = follower.token
        is_stale = follower.passage is self._prompt and follower.votes[token] == 1
        kind = "value of one example" if is_stale else "value of others"
        return Guess(token, kind, follower.share(token))

    def _is_past_the_quotation(self, follower: Follower) -> bool:
        """Quoted values are made of the prompt's rare tokens, so a common token ends one."""
        is_quoted = follower.passage is self._prompt and follower.matched < _MATCH_LENGTHS[-1]
        return is_quoted and follower.token in self._common


def _from_follower(follower: Follower, kind: Kind, peek: Peek) -> Guess:
    if follower.is_a_choice and (uniform := peek()) is not None:
        # The sampler lays the tokens out in order, so a low number draws the first.
        first, second = sorted(follower.votes)
        chance = _ERROR_OF_A_SHARE.cdf(follower.share(first) - uniform)
        return Guess(first, kind, chance) if chance > 0.5 else Guess(second, kind, 1 - chance)
    # A split vote proved less sure than its share.
    return Guess(follower.token, kind, math.pow(follower.share(follower.token), 1.5))


class DraftBudget:
    """One step's spare batch tokens. A right guess saves a pass over the weights."""

    def __init__(self, tokens: int, branches: int, cost: StepCost) -> None:
        self.saving = cost.seconds_per_pass / branches
        """Seconds saved per right guess. Branches share a pass, so in a crowd few guesses pay."""
        self._left = min(tokens, _MOST_DRAFT_TOKENS)
        self._seconds_per_token = cost.seconds_per_token

    def would_pay(self, tokens: int, chance: float) -> bool:
        waste = (1 - chance) * tokens * self._seconds_per_token
        return tokens <= self._left and chance * self.saving > _MARGIN * waste

    def take(self, tokens: int) -> None:
        self._left -= tokens


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    """Evaluated after the branch's own tokens: each guess, and the tokens that it would force."""
    guesses: dict[int, Guess] = field(default_factory=dict)
    """By position. The last guess may not be among `tokens`, and is kept only to learn from."""


class Drafter:
    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._guesser = Guesser(task, vocabulary)
        self._pieces = vocabulary.pieces
        self._still_wanted = _STILL_WANTED if task.prunes else 1.0
        self._saving = 0.0
        self._credit: float | None = None
        """The seconds that guessing may still take. Slow masks use them up."""

    def draft(self, branch: Branch, chance: float, budget: DraftBudget) -> Draft:
        """`chance` is the probability that the branch's next draw is wanted at all."""
        draft, self._saving = Draft(), budget.saving
        credit = budget.saving / 2 if self._credit is None else self._credit
        deadline = time.perf_counter() + credit + _TIME_FOR_GUESSING * budget.saving
        # If the real draw goes the same way, it will meet the same error.
        with suppress(MaskError, LimitExceeded):
            self._extend(draft, branch, chance, budget, deadline)
        self._credit = deadline - time.perf_counter()
        return draft

    def learn(self, draft: Draft, lengths: Mapping[Branch, int]) -> None:
        """Takes the branches that came of a draft, each with how many tokens it has evaluated."""
        assert self._credit is not None
        kept = max(lengths.values())
        for place, guess in draft.guesses.items():
            if place <= kept:
                drawn = (b.tokens[place : place + 1] for b in lengths if lengths[b] >= place)
                self._guesser.learn(guess, was_right=[guess.token] in drawn)
                self._credit += self._saving * (place < kept)

    def _extend(
        self, draft: Draft, branch: Branch, chance: float, budget: DraftBudget, deadline: float
    ) -> None:
        if healing := branch.healing:
            run = _tokens_for(healing.token, branch.scout(), branch.room - 1)
            if budget.would_pay(len(run), chance * _PROMPT_STANDS):
                budget.take(len(run))
                draft.tokens += run
            return
        if (room := branch.room - 1) < 1 or time.perf_counter() > deadline:
            return
        self._guesser.read(branch)
        scout, recent = branch.scout(), branch.tokens[-_MATCH_LENGTHS[-1] :]
        while time.perf_counter() < deadline and not (scout and scout.is_complete()):
            mask = scout.allowed() if scout else None
            peek = partial(branch.peek, len(draft.guesses))
            if not (guess := self._guesser.guess(recent + draft.tokens, mask, peek)):
                return
            draft.guesses[len(branch.tokens) + len(draft.tokens)] = guess
            chance *= self._guesser.chance(guess) * self._still_wanted
            if not (self._pieces[guess.token] and budget.would_pay(1, chance)):
                return
            if scout:
                scout.advance(guess.token)
            run = _tokens_for(guess.token, scout, room)
            if len(draft.tokens) + len(run) > room or not budget.would_pay(len(run), chance):
                return
            budget.take(len(run))
            draft.tokens += run


def _tokens_for(token: int, scout: Matcher | None, room: int) -> list[int]:
    """A guess and the tokens that it forces, less an answer's last. `scout` is past it."""
    if scout is None:
        return [token]
    forced = scout.forced()[:room]
    for each in forced:
        scout.advance(each)
    return [token, *forced][: -1 if scout.is_complete() else None]
