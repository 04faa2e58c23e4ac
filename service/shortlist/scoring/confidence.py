"""`confidence`: an estimate of the probability that an answer, or one of its fields, is right.

With a ranker it is the ranker's calibrated probability. Without one it is how sure the model was,
given the format. docs/quality.md says how far that can be trusted.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from shortlist.request import Request
from shortlist.scoring.pool import ValidCandidate
from shortlist.types.answer import Answer
from shortlist.types.response import Field, Token

_WORDS_IN_A_VALUE = 3
"""Anything longer is prose, unless it is quoted."""
_RIGHT_IF_OVERRULED = 0.2
"""The share of its confidence that a value keeps if the model meant to write something else."""


def fields_of(text: str, tokens: Sequence[Token], answer: Answer) -> tuple[Field, ...]:
    """A candidate's fields before any comparison. A token counts for each value it overlaps."""
    if not answer.leaves:
        return ()
    offsets = list(accumulate((len(character.encode()) for character in text), initial=0))
    token_at_byte = [place for place, token in enumerate(tokens) for _ in token.piece]
    changed, fields = {change.path for change in answer.changes}, []
    for leaf in answer.leaves:
        places = sorted(set(token_at_byte[offsets[leaf.start] : offsets[leaf.end]]))
        own = [tokens[place] for place in places]
        sureness = _sureness(own, is_quoted=bool(leaf.spans), is_changed=leaf.path in changed)
        logprob = sum((token.logprob for token in own), 0.0)
        fields.append(Field(leaf.path, None, logprob, sureness, leaf.spans))
    return tuple(fields)


def with_confidence(entry: ValidCandidate, request: Request, *, is_option: bool) -> ValidCandidate:
    """For a candidate that has all its other scores.

    After reasoning a model is sure of whatever it has concluded, so its sureness counts only as
    far as the other candidates agree.
    """
    own, scores = entry.candidate, entry.candidate.scores

    def discounted(sureness: float, agreement: float | None) -> float:
        return sureness * agreement if request.reasoning and agreement is not None else sureness

    if scores.probability is not None:
        fields = [replace(each, confidence=each.probability or 0.0) for each in own.fields]
        return entry.reporting(fields, confidence=scores.probability)
    if is_option:
        return entry.reporting(confidence=scores.score)
    whole = math.prod(each.confidence for each in own.fields)
    if not own.fields:
        whole = _sureness(own.tokens, is_quoted=False, is_changed=bool(entry.answer.changes))
    fields = [replace(f, confidence=discounted(f.confidence, f.agreement)) for f in own.fields]
    return entry.reporting(fields, confidence=discounted(whole, scores.agreement))


def _sureness(tokens: Sequence[Token], *, is_quoted: bool, is_changed: bool) -> float:
    """The probability of the tokens, among those that the mask allowed.

    Prose has many right wordings, so the longer it is, the nearer it comes to a mean over its
    words. A format mostly forbids other spellings of the same value, which says nothing against
    it. But in a quotation or a changed value, the model may have meant another one.
    """
    log_mass = sum(token.log_mass_allowed for token in tokens)
    logprob = min(0.0, sum(token.logprob for token in tokens) - log_mass)
    if not is_quoted:
        logprob /= 1 + max(0, sum(map(_starts_a_word, tokens)) - _WORDS_IN_A_VALUE)
    overruled = 1 - math.exp(log_mass) if is_quoted or is_changed else 0
    return math.exp(logprob) * (1 - overruled * (1 - _RIGHT_IF_OVERRULED))


def _starts_a_word(token: Token) -> bool:
    """Roughly. Chinese and other scripts have no spaces, so each of their tokens counts."""
    return token.piece[:1].isspace() or not token.piece.isascii()
