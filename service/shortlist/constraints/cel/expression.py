"""Compiles and evaluates one expression. All that can be known to be wrong is refused at once."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings

from shortlist.constraints.cel import arithmetic
from shortlist.constraints.cel.references import OPAQUE, STRING, UnknownPart, references
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import CHECK_ITERATIONS
from shortlist.types.outline import Part
from shortlist.types.response import Scores

_STAND_INS = {
    "string": ("S", cel.Type.STRING),
    "number": ("N", cel.Type.DOUBLE),
    "boolean": ("B", cel.Type.BOOL),
    "array": ("A", cel.Type.List(cel.Type.DYN)),
}
"""Variables of known types. No longer than any reference, so that columns stay as they are."""
_NEVER_WORKS = re.compile(
    r"no matching overload for '(_([<>]=?|[-+*/%]|&&|\|\|)_|!_|size|contains|matches|\w+With)'"
)
"""The checker also refuses much that works on a value of any type, such as `name != null`."""


class Expression:
    def __init__(self, field: str, text: str, *, numeric: bool) -> None:
        self._field, self._text, self._numeric = field, text, numeric
        self._wanted = "a number" if numeric else "true or false"
        self._types = (
            (cel.Type.DOUBLE, cel.Type.INT, cel.Type.UINT) if numeric else (cel.Type.BOOL,)
        )
        try:
            checked = _checker().compile(text)
        except RuntimeError as error:
            raise InvalidRequest(field, _complaint(error)) from error
        self._require_result(checked)
        self._as_written = _runtime().deserialize(checked.serialize())
        with suppress(RuntimeError):  # It is of a timestamp, say, which only CEL's own takes.
            checked = _checker().compile(_renamed(text, "string", arithmetic.AS_TEXT))
        self._program = _runtime().deserialize(checked.serialize())

    def require_sense(self, output: Part, scores: Part) -> None:
        """Raises InvalidRequest for a mistake that would otherwise show only on a candidate."""
        roots = {"output": output, "scores": scores, "text": Part(), "source": Part()}
        try:
            found = list(references(self._text, roots))
        except UnknownPart as error:
            raise InvalidRequest(self._field, str(error)) from None
        typed = self._text
        for each in found:
            if stand_in := _STAND_INS.get(each.part.type or ""):
                name = stand_in[0].ljust(each.end - each.start)
                typed = typed[: each.start] + name + typed[each.end :]
        try:
            self._require_result(_checker(with_stand_ins=True).compile(typed))
        except RuntimeError as error:
            if _NEVER_WORKS.search(complaint := _complaint(error)):
                raise InvalidRequest(self._field, complaint) from None
        for call in re.finditer(rf"(?s)(\.matches\(\s*(?:{STRING})\s*\))|{OPAQUE}", self._text):
            if call[1] and isinstance(outcome := _run(_runtime().compile(f"''{call[1]}"), {}), str):
                raise InvalidRequest(self._field, outcome)

    def evaluate(self, text: str, output: object, source: str, scores: Scores) -> float | str:
        """The value, with true and false as 1 and 0, or the reason why there is none."""
        known = {name: score for name, score in vars(scores).items() if score not in (None, {})}
        variables = {"text": text, "output": output, "source": source, "scores": known}
        if isinstance(result := _run(self._program, _for_cel(variables, arithmetic.number)), str):
            # Large integers can overflow where doubles do not.
            result = _run(self._as_written, _for_cel(variables, arithmetic.double))
        if isinstance(result, str):
            return result
        if result.type() not in self._types or not math.isfinite(result.value()):
            return f"it gave {shorten(repr(result.plain_value()))}, not {self._wanted}"
        return float(result.value())

    def _require_result(self, checked: cel.Expression) -> None:
        if (gives := checked.return_type()) not in (*self._types, cel.Type.DYN):
            raise InvalidRequest(self._field, f"must give {self._wanted}, not {gives.name()}")


@cache
def _checker(*, with_stand_ins: bool = False) -> cel.Env:
    """It knows of comparisons that the runtime has already, and refuses to be told of."""
    stand_ins = dict(_STAND_INS.values()) if with_stand_ins else {}
    return _environment(stand_ins, arithmetic.functions() + arithmetic.comparisons())


@cache
def _runtime() -> cel.Env:
    return _environment({}, arithmetic.functions())


def _environment(more: dict[str, cel.Type], functions: list[cel.FunctionDecl]) -> cel.Env:
    variables = {
        "text": cel.Type.STRING,
        "output": cel.Type.DYN,
        "source": cel.Type.STRING,
        "scores": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    }
    ours = cel.CelExtension("shortlist", functions)  # Only an extension may add to an operator.
    return cel.NewEnv(
        variables=variables | more, extensions=[ext_strings.ExtStrings(), ext_math.ExtMath(), ours]
    )


def _renamed(text: str, function: str, name: str) -> str:
    call = rf"(?s){OPAQUE}|(?<![\w.])({function})(?=\s*\()"
    return re.sub(call, lambda found: name if found[1] else found[0], text)


def _run(program: cel.Expression, variables: dict[str, object]) -> cel.Value | str:
    try:
        result = program.eval(data=variables)
    except RuntimeError as error:
        if "Iteration budget" in str(error):
            return f"its loops take more than the limit of {CHECK_ITERATIONS} steps in all"
        return _complaint(error)
    return _complaint(result.value()) if result.type() == cel.Type.ERROR else result


def _for_cel(value: object, number: Callable[[int], float]) -> Any:
    match value:
        case str():
            return value.replace("\0", "\ufffd")  # The library would end the string there.
        case int() if not isinstance(value, bool):
            return number(value)
        case list():
            return [_for_cel(item, number) for item in value]
        case dict():
            return {_for_cel(key, number): _for_cel(item, number) for key, item in value.items()}
    return value


def _complaint(error: object) -> str:
    first = re.sub(r"^(\w+: )*", "", str(error).strip().partition("\n")[0])
    return shorten(re.sub(r"<input>:(-?\d+):(-?\d+)", r"at line \1, column \2", first), 300)
