"""Compiles and evaluates a caller's CEL: a check, or an expression to rank by.

CEL keeps integers and doubles apart, so we add overloads that mix them. An answer's numbers are
doubles, so that `output.a / output.b` is a fraction.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings

from shortlist.constraints.cel_tree import Node, Reference, UnknownField, find_references, read_tree
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import CHECK_ITERATIONS
from shortlist.types.constraint import Part

_STAND_INS = {
    "string": ("S", cel.Type.STRING),
    "number": ("N", cel.Type.DOUBLE),
    "boolean": ("B", cel.Type.BOOL),
    "array": ("A", cel.Type.List(cel.Type.DYN)),
}
"""By JSON type, a variable of that type. One letter fits in the place of any reference."""
_NEVER_WORKS = re.compile(
    r"no matching overload for '(_([<>]=?|[-+*/%]|&&|\|\|)_|!_|size|contains|matches|\w+With)'"
)
"""Only these errors count. The checker also refuses much that works, such as `name != null`."""
_AS_TEXT = "as_text"
"""Replaces CEL's `string`, which would write 1234567 as 1.234567e+06."""

_INT, _DOUBLE = cel.Type.INT, cel.Type.DOUBLE
_MIXED = [(_INT, _DOUBLE), (_DOUBLE, _INT)]
_ABSOLUTE_TOLERANCE = 1e-6
_RELATIVE_TOLERANCE = 1e-12


class Expression:
    def __init__(self, field: str, text: str, *, numeric: bool) -> None:
        self._field, self._text = field, text
        self._wanted = "a number" if numeric else "true or false"
        self._types = (_DOUBLE, _INT, cel.Type.UINT) if numeric else (cel.Type.BOOL,)
        try:
            checked = _checker().compile(text)
        except RuntimeError as error:
            raise InvalidRequest(field, _complaint(error)) from error
        self._require_result(checked)
        self._as_written = _runtime().deserialize(checked.serialize())
        self._tree = read_tree(checked.serialize())
        with suppress(RuntimeError):  # Only CEL's own `string` takes a timestamp, for example.
            checked = _checker().compile(self._with_as_text())
        self._program = _runtime().deserialize(checked.serialize())

    def examine(self, output: Part, scores: Part) -> list[Reference]:
        """Raises InvalidRequest for a mistake that would otherwise show only on a candidate."""
        try:
            found = find_references(self._tree, self._text, {"output": output, "scores": scores})
            self._require_result(_checker(with_stand_ins=True).compile(self._with_stand_ins(found)))
        except UnknownField as error:
            raise InvalidRequest(self._field, str(error)) from None
        except RuntimeError as error:
            if _NEVER_WORKS.search(complaint := _complaint(error)):
                raise InvalidRequest(self._field, complaint) from None
        for call in self._calls("matches"):
            if isinstance(pattern := call.children[-1].value, str):
                trial = _runtime().compile(f"''.matches({json.dumps(pattern, ensure_ascii=False)})")
                if isinstance(outcome := _run(trial, {}), str):
                    raise InvalidRequest(self._field, outcome)
        return found

    def evaluate(
        self, text: str, output: object, source: str, scores: Mapping[str, object]
    ) -> float | str:
        """The value, with true and false as 1 and 0, or the reason why there is none."""
        variables = {"text": text, "output": output, "source": source, "scores": scores}
        if isinstance(result := _run(self._program, _for_cel(variables, _exact_number)), str):
            # Large integers can overflow where doubles do not.
            result = _run(self._as_written, _for_cel(variables, _double))
        if isinstance(result, str):
            return result
        if result.type() not in self._types or not math.isfinite(result.value()):
            return f"it gave {shorten(repr(result.plain_value()))}, not {self._wanted}"
        return float(result.value())

    def _calls(self, function: str) -> list[Node]:
        return [node for node in self._tree.walk() if (node.kind, node.name) == ("call", function)]

    def _with_as_text(self) -> str:
        text = self._text
        for end in sorted((call.position for call in self._calls("string")), reverse=True):
            before, _, after = text[:end].rpartition("string")
            text = before + _AS_TEXT + after + text[end:]
        return text

    def _with_stand_ins(self, references: Sequence[Reference]) -> str:
        """The text with a typed variable in place of each reference whose type is known.

        CEL's checker cannot be told the fields of `output`. Lines and columns stay as they are.
        """
        typed = list(self._text)
        for each in references:
            if each.spans and (stand_in := _STAND_INS.get(each.part.type or "")):
                for start, end in each.spans:
                    typed[start:end] = re.sub(".", " ", self._text[start:end])
                typed[each.spans[0][0]] = stand_in[0]
        return "".join(typed)

    def _require_result(self, checked: cel.Expression) -> None:
        if (gives := checked.return_type()) not in (*self._types, cel.Type.DYN):
            raise InvalidRequest(self._field, f"must give {self._wanted}, not {gives.name()}")


@cache
def _checker(*, with_stand_ins: bool = False) -> cel.Env:
    """The runtime compares mixed numbers already, and refuses overloads. The checker needs them."""
    stand_ins = dict(_STAND_INS.values()) if with_stand_ins else {}
    return _environment(stand_ins, _mixed_arithmetic() + _mixed_comparisons())


@cache
def _runtime() -> cel.Env:
    return _environment({}, _mixed_arithmetic())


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
        case Mapping():
            return {_for_cel(key, number): _for_cel(item, number) for key, item in value.items()}
    return value


def _complaint(error: object) -> str:
    first = re.sub(r"^(\w+: )*", "", str(error).strip().partition("\n")[0])
    return shorten(re.sub(r"<input>:(-?\d+):(-?\d+)", r"at line \1, column \2", first), 300)


def _mixed_arithmetic() -> list[cel.FunctionDecl]:
    sums = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
    pairs, triples = (list(product((_INT, _DOUBLE), repeat=count)) for count in (2, 3))
    scalars = (_DOUBLE, _INT, cel.Type.UINT, cel.Type.STRING, cel.Type.BOOL)
    return [
        *(_function(name, _DOUBLE, _MIXED, impl) for name, impl in sums.items()),
        _function("_%_", _DOUBLE, [*_MIXED, (_DOUBLE, _DOUBLE)], math.fmod),
        _function("near", cel.Type.BOOL, [*pairs, *triples], _near),
        _function(_AS_TEXT, cel.Type.STRING, [[scalar] for scalar in scalars], _as_text),
    ]


def _mixed_comparisons() -> list[cel.FunctionDecl]:
    names = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_")
    unsigned = [(cel.Type.UINT, _DOUBLE), (_DOUBLE, cel.Type.UINT)]
    return [_function(name, cel.Type.BOOL, _MIXED + unsigned) for name in names]


def _exact_number(value: int) -> float:
    """A double, unless that would round it."""
    return value if 2**53 < abs(value) < 2**63 else _double(value)


def _double(value: int) -> float:
    return float(str(value))  # Unlike float(value), this overflows to infinity.


def _function(
    name: str,
    gives: cel.Type,
    signatures: Sequence[Sequence[cel.Type]],
    impl: Callable[..., Any] | None = None,
) -> cel.FunctionDecl:
    given = {"impl": impl} if impl else {}
    overloads = [cel.Overload(f"{name}{n}", gives, s, **given) for n, s in enumerate(signatures)]
    return cel.FunctionDecl(name, overloads)


def _as_text(value: object) -> str:
    return str(value).lower().removesuffix(".0") if isinstance(value, bool | float) else str(value)


def _near(a: float, b: float, tolerance: float | None = None) -> bool:
    if tolerance is None:
        return math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return abs(a - b) <= tolerance
