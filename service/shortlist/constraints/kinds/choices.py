"""One of a list of strings."""

import json
from dataclasses import dataclass
from typing import Any, Self

from shortlist.bounds import require_options
from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask, Verify, accepting
from shortlist.constraints.source import Source


@dataclass(frozen=True)
class Choices(Constraint):
    kind = "choices"

    options: tuple[str, ...]

    @classmethod
    def read(cls, value: Any) -> Self:
        return cls(tuple(value.options))

    @classmethod
    def example(cls) -> Self:
        return cls(("1", "2"))

    def validate(self) -> None:
        require_options(f"{self.field}.options", self.options)

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        lark = f"start: OPTION\nOPTION: {' | '.join(map(json.dumps, self.options))}"
        return Mask(libraries.guidance.matcher(lark_grammar(lark)))

    def _verifier(self, source: Source) -> Verify:
        return accepting(set(self.options).__contains__, "is not one of the choices")
