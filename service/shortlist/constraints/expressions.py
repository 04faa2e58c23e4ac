"""The caller's CEL: checks that a valid candidate must pass, and an expression to rank by."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from itertools import product

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings

from shortlist.errors import InvalidRequest, shorten
from shortlist.types.response import Scores

_NEAR = 1e-6

Variables = Mapping[str, object]


class EvaluationError(Exception):
    """An expression has no value for one candidate."""


def variables_for(text: str, output: object, source: str, scores: Scores) -> Variables:
    known = {name: score for name, score in asdict(scores).items() if score is not None}
    return {
        "text": _for_cel(text),
        "output": _for_cel(output),
        "source": _for_cel(source),
        "scores": known,
    }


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

    def evaluate(self, variables: Variables) -> float:
        """True and false are 1 and 0."""
        try:
            result = self._program.eval(data=variables)
        except RuntimeError as error:
            raise EvaluationError(_complaint(error)) from error
        if result.type() == cel.Type.ERROR:
            raise EvaluationError(_complaint(result.value()))
        if result.type() not in self._types or not math.isfinite(result.value()):
            raise EvaluationError(
                f"it gave {shorten(repr(result.plain_value()))}, not {self._wanted}"
            )
        return float(result.value())


@cache
def _environment() -> cel.Env:
    def near(a: float, b: float, tolerance: float | None = None) -> bool:
        if tolerance is None:
            return math.isclose(a, b, rel_tol=_NEAR**2, abs_tol=_NEAR)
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


def _for_cel(value: object) -> object:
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
