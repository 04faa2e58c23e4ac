"""The syntax tree of a CEL expression, and the variables and fields that the expression reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from google.protobuf import any_pb2, empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

from shortlist.errors import shorten
from shortlist.types.outline import Part


@dataclass(frozen=True)
class Node:
    kind: Literal["constant", "variable", "field", "has", "call", "loop", "container"]
    position: int
    """The offset in the text of a name or a constant, or else of the `.`, bracket or operator."""
    name: str = ""
    """The name of the variable, the field, the function or the loop's variable."""
    children: tuple["Node", ...] = ()
    """A call's receiver comes before its arguments, and a loop's range before its body."""
    value: str | int | None = None
    """The value of a string or an integer constant."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_tree(serialized: bytes) -> Node:
    """Decodes the `cel.expr.CheckedExpr` that a compiled expression serializes to.

    The field numbers are from cel-spec's checked.proto and syntax.proto. Their Python stubs are in
    xds-protos, which we cannot install: it overwrites files of `google.rpc`, which gRPC needs.
    """
    checked = _fields(any_pb2.Any.FromString(serialized).value)
    entries = map(_fields, _fields(checked[5][0])[4])
    positions = {sum(entry[1]): sum(entry[2]) for entry in entries}

    def node(data: bytes) -> Node:
        expr = _fields(data)
        (number,) = expr.keys() - {2}
        body, at = _fields(expr[number][0]), positions.get(sum(expr[2]), 0)

        def text(field: int) -> str:
            return b"".join(body[field]).decode()

        def nodes(*fields: int) -> tuple[Node, ...]:
            return tuple(node(child) for field in fields for child in body[field])

        match number:
            case 3:
                return Node("constant", at, value=text(6) if body[6] else next(iter(body[3]), None))
            case 4:
                return Node("variable", at, text(1))
            case 5:
                return Node("has" if body[3] else "field", at, text(2), nodes(1))
            case 6:
                return Node("call", at, text(2), nodes(1, 3))
            case 7:
                return Node("container", at, children=nodes(1))
            case 8:
                items = (item for entry in map(_fields, body[2]) for item in entry[3] + entry[4])
                return Node("container", at, children=tuple(map(node, items)))
        return Node("loop", at, text(1), nodes(2, 4, 5, 6, 7))

    return node(checked[4][0])


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    fields = defaultdict(list)
    unknown: Any = UnknownFieldSet(empty_pb2.Empty.FromString(message))
    for field in unknown:
        fields[field.field_number].append(field.data)
    return fields


class Step(NamedTuple):
    """A field or a constant index, such as `.price`, `['price']` or `[0]`."""

    key: str | int
    start: int
    end: int


class UnknownField(Exception):
    """The message names the field that is read, and the fields that exist."""


@dataclass(frozen=True)
class Reference:
    """A variable with the steps that follow it, such as `output.lines[0].price`."""

    variable: Node
    steps: tuple[Step, ...] = ()
    loop_range: "Reference | None" = None
    """What a loop's variable ranges over, if that is a reference too."""
    is_global: bool = True
    tested_key: str | None = None
    """`x` for the `output` of `'x' in output` or `has(output.x)`."""
    is_within_has: bool = False

    @property
    def name(self) -> str:
        return self.variable.name.removeprefix(".")

    @property
    def keys(self) -> list[str]:
        keys = (*(step.key for step in self.steps), self.tested_key)
        return [key for key in keys if isinstance(key, str)]

    def part(self, text: str, roots: Mapping[str, Part], tested: set[object]) -> Part:
        """What is known of the value. Raises UnknownField, except for a key that is `tested`."""
        part, path = roots.get(self.name, Part()) if self.is_global else Part(), self.name
        if self.loop_range:
            part = self.loop_range.part(text, roots, tested).item or Part()
        for key, start, end in self.steps:
            if isinstance(key, int):
                part = part.item or Part()
            elif part.members is None or (key not in part.members and key in tested):
                part = Part()
            elif key in part.members:
                part = part.members[key]
            else:
                others = shorten(", ".join(part.members), 300) or "none"
                raise UnknownField(f"{path} has no field {shorten(key)!r}; it has {others}")
            path += text[start:end]
        return part


def find_references(tree: Node, text: str) -> list[Reference]:
    """Every use of a variable, in the order of the text."""
    found = []

    def visit(node: Node, loops: Mapping[str, Reference | None], **use: Any) -> Reference | None:
        steps: list[Step] = []
        while step := _step(node, text):
            steps.insert(0, step)
            node = node.children[0]
        if node.kind == "variable":
            name = node.name
            found.append(Reference(node, tuple(steps), loops.get(name), name not in loops, **use))
            return found[-1]
        first, *rest = node.children or (None,)
        if first and node.kind == "has":
            visit(first, loops, tested_key=node.name, is_within_has=True)
        elif first and node.name == "@in" and isinstance(first.value, str):
            visit(rest[0], loops, tested_key=first.value)
        elif first:
            source = visit(first, loops)
            for child in rest:
                visit(child, {**loops, node.name: source} if node.kind == "loop" else loops)
        return None

    visit(tree, {})
    return sorted(found, key=lambda reference: reference.variable.position)


def tested_keys(tree: Node) -> set[object]:
    """The keys whose presence the expression tests anywhere, with `has` or `in`."""
    nodes = list(tree.walk())
    in_has = {each.name for node in nodes if node.kind == "has" for each in node.walk()}
    return {*in_has, *(node.children[0].value for node in nodes if node.name == "@in")}


def _step(node: Node, text: str) -> Step | None:
    at = node.position
    if node.kind == "field":
        return Step(node.name, at, text.find(node.name, at) + len(node.name))
    if node.name == "_[_]" and (key := node.children[1].value) is not None:
        inner = node.children[1].position + (len(key) if isinstance(key, str) else 0)
        return Step(key, at, text.find("]", inner + 1) + 1)
    return None
