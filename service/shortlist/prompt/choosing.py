"""How the model is asked to pick one of a list of choices.

A message may be a question that an option answers, or a text that an option describes. Either is
asked twice: as the caller wrote it, and with the options listed. A small model does better without
the list, from which it copies blindly, and a larger one does better with it. The two together beat
either.
"""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import regex

from shortlist.constraints.kinds import Choices
from shortlist.engine.task import Given
from shortlist.errors import ContextExceeded
from shortlist.prompt.fitting import FittedPrompt, PromptFitter, blaming
from shortlist.request import Message, Request

_ANSWER = 'The answer is "'
_CATEGORY = 'The category of this message is "'
_WITH_CATEGORIES = "Categories:\n{}\n\nText: {}\n\nWhich category fits the text best?"
_BEST_CATEGORY = 'The best category is "'
_CLOSINGS = ('"', '".', '",')
_NO_TEXT = "N/A"
_MEANING_CHARACTERS = 100

_IDENTIFIER = regex.compile(r"[\w-]+\??")
_BETWEEN_WORDS = regex.compile(
    r"_+|(?<=\p{L})-(?=\p{L})|(?<=\p{Ll}{2})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})"
)
_LONGEST_ABBREVIATION = 4


class Wording(NamedTuple):
    fitted: FittedPrompt
    """It ends in the first words of the reply."""
    options: Sequence[Given]
    """How the reply goes on, for each option."""


def can_be_reworded(request: Request, choices: Choices) -> bool:
    """False if the caller has decided how to ask, or shows it by examples."""
    if isinstance(request.prompt, str) or request.prompt[-1].role != "user":
        return False
    replies = {each.content.strip() for each in request.prompt if each.role == "assistant"}
    has_examples = request.examples or not replies.isdisjoint(choices.options)
    return not (has_examples or request.selection.method or request.describe is False)


def without_text(request: Request) -> Request:
    """The same instructions, with nothing to classify."""
    assert not isinstance(request.prompt, str)
    system = (each for each in request.prompt if each.role == "system")
    return replace(request, prompt=(*system, Message("user", _NO_TEXT)))


def described(choices: Choices, names: Sequence[str]) -> list[str]:
    """The options as an encoder sees them: each one's name, with any meaning."""
    pairs = zip(names, map(dict(choices.descriptions).get, choices.options), strict=True)
    return [f"{name}: {meaning}" if meaning else name for name, meaning in pairs]


def plain_names(options: Sequence[str], message: str) -> Sequence[str]:
    """Spells `card_arrival`, `CardArrival` and `CARD-ARRIVAL` as "card arrival".

    Such names come in sets, so a lone `YouTube` or `e-mail` among ordinary words stays as it is.
    So do all the options if the message itself lists them, or if two would become alike.
    """
    if all(option in message for option in options):
        return options
    split = [_BETWEEN_WORDS.split(each) if _IDENTIFIER.fullmatch(each) else [] for each in options]
    pairs = list(zip(options, split, strict=True))
    has_underscores = any("_" in option for option, words in pairs if words)
    are_words = "YES" in options or max(map(len, options)) > _LONGEST_ABBREVIATION
    is_in_capitals = are_words and all(map(str.isupper, options))
    are_most_joined = 2 * sum(len(words) > 1 for words in split) > len(options)
    if not (has_underscores or is_in_capitals or are_most_joined):
        return options
    names = [" ".join(words).strip().lower() or option for option, words in pairs]
    return names if len(set(names)) == len(names) else options


class Wordings:
    """For a request that `can_be_reworded`. The methods tokenize, and raise InvalidRequest.

    Each gives a wording without the list of options, and then one with it if that fits the context.
    """

    def __init__(
        self, request: Request, choices: Choices, names: Sequence[str], prompts: PromptFitter
    ) -> None:
        """`names` are the options as the model is to see them."""
        self._request = request
        self._prompts = prompts
        self._text = request.question.text
        self._field = f"{choices.field}.options"
        self._names, meanings = names, dict(choices.descriptions)
        self._meanings = [meanings.get(option, "") for option in choices.options]
        self._shown = Choices((*self._names,), (*zip(self._names, self._meanings, strict=True),))

    def as_question(self) -> list[Wording]:
        description = self._shown.outline().description
        alone = self._wording(self._text, _ANSWER, self._names)
        return [alone, *self._if_it_fits(self._text, _ANSWER, description)]

    def as_text(self) -> list[Wording]:
        # With no list to explain it, a name such as P1 says nothing. But meanings and names
        # do not mix, since they differ too much in length.
        phrases = [*map(_as_phrase, self._meanings)]
        alone = self._wording(self._text, _CATEGORY, phrases if all(phrases) else self._names)
        listed = _WITH_CATEGORIES.format(self._shown.listing, self._text)
        return [alone, *self._if_it_fits(listed, _BEST_CATEGORY)]

    def _if_it_fits(self, text: str, lead: str, description: str = "") -> list[Wording]:
        with suppress(*() if self._request.describe else (ContextExceeded,)):
            return [self._wording(text, lead, self._names, description)]
        return []

    def _wording(
        self, text: str, lead: str, options: Sequence[str], description: str = ""
    ) -> Wording:
        assert not isinstance(self._request.prompt, str)
        *earlier, last = self._request.prompt
        request = replace(
            self._request,
            prompt=(*earlier, replace(last, content=text), Message("assistant", lead)),
            continue_final_message=True,
            describe=bool(description),
            max_tokens=1,
        )
        fitted = self._prompts.fit(request, None, description, ())
        with blaming(self._field):
            self._prompts.require_tokenizable(options)
            spelled = [self._prompts.spell(option, fitted.prompt.healing) for option in options]
        closed = self._closed(options, spelled)
        if max(each.length for each in closed) > fitted.room:
            raise ContextExceeded(self._field, "do not fit the context after the prompt")
        return Wording(fitted, closed)

    def _closed(self, options: Sequence[str], spelled: Sequence[list[int]]) -> list[Given]:
        """Adds the closing quote to an option that starts another one, or that ends in a digit.

        Otherwise "1" would be right for 120. For the rest, that quote lowers the accuracy.
        """
        closings = [self._prompts.spell(each, None)[0] for each in _CLOSINGS]
        ordered = sorted({*map(tuple, spelled)})
        starts = {first for first, then in pairwise(ordered) if then[: len(first)] == first}
        return [
            Given(tokens, closings if option[-1].isdigit() or tuple(tokens) in starts else ())
            for option, tokens in zip(options, spelled, strict=True)
        ]


def _as_phrase(meaning: str) -> str:
    return textwrap.shorten(meaning, _MEANING_CHARACTERS, placeholder="").rstrip(".").lower()
