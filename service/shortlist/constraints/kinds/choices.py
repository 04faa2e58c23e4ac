"""One of a list of strings, as a constraint or as a template's slot."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import DIGITS, Kind, Mask, Verify, accepting
from shortlist.constraints.source import Source
from shortlist.constraints.wording import OPTIONS
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import (
    MAX_CHOICES,
    MAX_CONSTRAINT_BYTES,
    require_at_most,
    require_size,
    require_text,
)
from shortlist.types.constraint import Outline

Descriptions = tuple[tuple[str, str], ...]


def require_choices(path: str, options: Sequence[str], descriptions: Descriptions) -> None:
    field = f"{path}.options"
    if not options:
        raise InvalidRequest(field, "is empty")
    require_at_most(field, len(options), MAX_CHOICES, "options")
    require_size(field, "".join(options), MAX_CONSTRAINT_BYTES)
    counts = Counter(options)
    for place, option in enumerate(options):
        require_text(f"{field}[{place}]", option)
        if counts[option] > 1:
            raise InvalidRequest(field, f"has {shorten(option)!r} {counts[option]} times")
    field = f"{path}.descriptions"
    require_size(field, "".join(text for _, text in descriptions), MAX_CONSTRAINT_BYTES)
    for option, _ in descriptions:
        if option not in counts:
            raise InvalidRequest(field, f"describes {shorten(option)!r}, which is not an option")


@dataclass(frozen=True)
class Choices(Kind):
    kind = "choices"
    is_described = True

    options: tuple[str, ...]
    descriptions: Descriptions = ()

    @classmethod
    def example(cls) -> Self:
        return cls(("1", "2"))

    @property
    def open_endings(self) -> bytes:
        """An open ending costs the logprob of an end token, so all options have one or none."""
        return DIGITS if all(option[-1].isdigit() for option in self.options) else b""

    @property
    def listing(self) -> str:
        """A line per option, with its meaning if it has one."""
        meanings = {option: f": {text}" for option, text in self.descriptions if text}
        return "\n".join(f"- {option}{meanings.get(option, '')}" for option in self.options)

    def validate(self) -> None:
        require_choices(self.field, self.options, self.descriptions)

    def outline(self) -> Outline:
        return Outline(f"{OPTIONS}\n{self.listing}")

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        libraries.vocabulary.require_writable("".join(self.options))
        lark = f"start: OPTION\nOPTION: {' | '.join(map(json.dumps, self.options))}"
        return Mask(libraries.guidance.matcher(lark_grammar(lark)), self.outline())

    def _verifier(self, source: Source) -> Verify:
        listed = shorten(json.dumps(self.options, ensure_ascii=False))
        return accepting(set(self.options).__contains__, f"is not one of the choices {listed}")
