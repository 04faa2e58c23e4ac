"""Holds worked examples to a constraint."""

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_CONSTRAINT_DEPTH
from shortlist.types.answer import Answer, Example, Verdict


class ExampleReader:
    def __init__(self, constraint: Constraint | None) -> None:
        self._source = Source(None)
        self._verify = constraint.verifier(self._source) if constraint else Answer.of_text
        self._spell = constraint.speller() if constraint else str

    def read(self, input: str, output: str) -> Example:
        """Raises InvalidRequest, whose field is "input" or "output"."""
        if not input.strip():
            raise InvalidRequest("input", "is empty")
        try:
            text = self._spell(output)
            text.encode()
        except UnicodeEncodeError:
            raise InvalidRequest("output", "has a lone surrogate, which is not Unicode") from None
        except RecursionError:
            problem = f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}"
            raise InvalidRequest("output", problem) from None
        except ValueError as error:
            raise InvalidRequest("output", str(error)) from None
        if isinstance(verdict := self.verdict(input, text), str):
            raise InvalidRequest("output", verdict)
        return Example(input, text, verdict)

    def verdict(self, input: str, text: str) -> Verdict:
        self._source.become(input)
        return self._verify(text)
