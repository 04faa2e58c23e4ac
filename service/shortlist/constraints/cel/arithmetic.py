"""Lets whole numbers and fractions mix in CEL, which by itself keeps them apart.

An answer's numbers are doubles, so that `output.a / output.b` is a fraction.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from cel_expr_python import cel

AS_TEXT = "as_text"
"""Takes the place of `string`, which would write 1234567 as 1.234567e+06."""

_INT, _DOUBLE = cel.Type.INT, cel.Type.DOUBLE
_MIXED = [(_INT, _DOUBLE), (_DOUBLE, _INT)]
_ABSOLUTE_TOLERANCE = 1e-6
_RELATIVE_TOLERANCE = 1e-12


def functions() -> list[cel.FunctionDecl]:
    sums = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
    pairs, triples = (list(product((_INT, _DOUBLE), repeat=count)) for count in (2, 3))
    scalars = (_DOUBLE, _INT, cel.Type.UINT, cel.Type.STRING, cel.Type.BOOL)
    return [
        *(_function(name, _DOUBLE, _MIXED, impl) for name, impl in sums.items()),
        _function("_%_", _DOUBLE, [*_MIXED, (_DOUBLE, _DOUBLE)], math.fmod),
        _function("near", cel.Type.BOOL, [*pairs, *triples], _near),
        _function(AS_TEXT, cel.Type.STRING, [[scalar] for scalar in scalars], _as_text),
    ]


def comparisons() -> list[cel.FunctionDecl]:
    names = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_")
    unsigned = [(cel.Type.UINT, _DOUBLE), (_DOUBLE, cel.Type.UINT)]
    return [_function(name, cel.Type.BOOL, _MIXED + unsigned) for name in names]


def number(value: int) -> float:
    """A double, unless that would round it."""
    return value if 2**53 < abs(value) < 2**63 else double(value)


def double(value: int) -> float:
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
