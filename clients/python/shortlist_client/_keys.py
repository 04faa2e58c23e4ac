"""Compares what a `key` returns by value, whether or not Python can hash it."""

import dataclasses
import inspect
from collections.abc import Hashable, Mapping, Sequence, Set, ValuesView
from enum import Enum
from numbers import Number
from typing import Any

_NAN = object()


def frozen(key: Any) -> Hashable:
    """A hashable form of the key, which is equal for equal keys. Raises TypeError.

    A sequence counts only by its items, so two queries' rows are equal whatever the columns' names.
    """
    match key:
        case None | str() | bytes() | Enum() | type():
            return key
        case Number():
            return key if key == key else _NAN
        case bytearray() | memoryview():
            return bytes(key)
        case Mapping():
            return Mapping, frozenset(map(frozen, key.items()))
        case Set():
            return frozenset(map(frozen, key))
        case Sequence() | ValuesView():
            return tuple(map(frozen, key))
    if hasattr(key, "__array_interface__") and hasattr(key, "tolist"):  # NumPy, without its import.
        return frozen(key.tolist())
    kind: Any = type(key)
    if (fields := _fields_of(key)) is not None:
        return kind, frozen(fields)
    if kind.__eq__ is object.__eq__:
        raise TypeError(
            f"the key must give data that compares by value, not {kind.__name__}: "
            "return a list of its items, or give its class an __eq__"
        )
    try:
        hash(key)
    except TypeError:
        return _Unhashable(key)
    return key  # type: ignore[no-any-return]


def _fields_of(key: Any) -> dict[str, object] | None:
    """The fields of a dataclass or a Pydantic model, unless its author wrote an `__eq__`."""
    equals: Any = type(key).__eq__
    if dataclasses.is_dataclass(key):
        # The methods that `dataclass` generates come from no file.
        if not inspect.isfunction(equals) or equals.__code__.co_filename == "<string>":
            return {f.name: getattr(key, f.name) for f in dataclasses.fields(key) if f.compare}
    elif getattr(equals, "__module__", None) in ("pydantic.main", "pydantic.root_model"):
        declared = {name: getattr(key, name) for name in type(key).model_fields}
        return declared | (key.model_extra or {})
    return None


class _Unhashable:
    def __init__(self, key: Any) -> None:
        self._key = key

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, _Unhashable) and type(self._key) is type(other._key)):
            return False
        if hasattr(self._key, "equals"):  # A data frame, whose `==` compares cell by cell.
            return bool(self._key.equals(other._key))
        return bool(self._key == other._key)
