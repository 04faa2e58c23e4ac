"""The caller's CEL: checks that a valid candidate must pass, and an expression to rank by."""

import math
import re
from functools import cache
from itertools import product
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings

from shortlist.errors import InvalidRequest, shorten
from shortlist.types.response import Scores

_ABSOLUTE_TOLERANCE = 1e-6
_RELATIVE_TOLERANCE = 1e-12


class Expression:
    def __init__(self, field: str, text: str, *, numeric: bool) -> None:
        self._wanted = "a number" if numeric else "true or false"
        self._types = (
            (cel.Type.DOUBLE, cel.Type.INT, cel.Type.UINT) if numeric else (cel.Type.BOOL,)
        )
        try:
            self._program = _environment().compile(text)
        except RuntimeError as error:
            raise InvalidRequest(field, _complaint(error)) from error
        if (gives := self._program.return_type()) not in (*self._types, cel.Type.DYN):
            raise InvalidRequest(field, f"must give {self._wanted}, not {gives.name()}")

    def evaluate(self, text: str, output: object, source: str, scores: Scores) -> float | str:
        """The value, with true and false as 1 and 0, or the reason why there is none."""
        known = {name: score for name, score in vars(scores).items() if score is not None}
        variables = {"text": text, "output": output, "source": source, "scores": known}
        try:
            result = self._program.eval(data=_for_cel(variables))
        except RuntimeError as error:
            return _complaint(error)
        if result.type() == cel.Type.ERROR:
            return _complaint(result.value())
        if result.type() not in self._types or not math.isfinite(result.value()):
            return f"it gave {shorten(repr(result.plain_value()))}, not {self._wanted}"
        return float(result.value())


@cache
def _environment() -> cel.Env:
    def near(a: float, b: float, tolerance: float | None = None) -> bool:
        if tolerance is None:
            return math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
        return abs(a - b) <= tolerance

    numbers = (cel.Type.DOUBLE, cel.Type.INT)
    signatures = [*product(numbers, repeat=2), *product(numbers, repeat=3)]
    overloads = [
        cel.Overload(f"near_{place}", cel.Type.BOOL, signature, impl=near)
        for place, signature in enumerate(signatures)
    ]
    return cel.NewEnv(
        variables={
            "text": cel.Type.STRING,
            "output": cel.Type.DYN,
            "source": cel.Type.STRING,
            "scores": cel.Type.Map(cel.Type.STRING, cel.Type.DOUBLE),
        },
        functions=[cel.FunctionDecl("near", overloads)],
        extensions=[ext_strings.ExtStrings(), ext_math.ExtMath()],
    )


def _for_cel(value: object) -> Any:
    match value:
        case str():
            return value.replace("\0", "\ufffd")  # The library would end the string there.
        case int() if not isinstance(value, bool):
            return float(str(value))  # Unlike float(value), this overflows to infinity.
        case list():
            return [_for_cel(item) for item in value]
        case dict():
            return {_for_cel(key): _for_cel(item) for key, item in value.items()}
    return value


def _complaint(error: object) -> str:
    first = re.sub(r"^(\w+: )*", "", str(error).strip().partition("\n")[0])
    return shorten(re.sub(r"<input>:(-?\d+):(-?\d+)", r"at line \1, column \2", first), 300)
