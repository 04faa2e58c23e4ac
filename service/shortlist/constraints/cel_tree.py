"""The syntax tree of a CEL expression, and the variables and fields that the expression reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from google.protobuf import any_pb2, empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

from shortlist.errors import shorten
from shortlist.types.constraint import Part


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


class UnknownField(Exception):
    """The message names the field that is read, and the fields that exist."""


class Reference(NamedTuple):
    """A variable with the fields and constant indexes after it, such as `output.lines[0].price`."""

    variable: str | None
    """None for a loop's variable."""
    first_key: str | int | None
    """The first key that is read, or tested with `has` or `in`."""
    spans: list[tuple[int, int]]
    """Where the variable and each key stand in the text. Empty if no value is read there."""
    part: Part


def find_references(tree: Node, text: str, roots: Mapping[str, Part]) -> list[Reference]:
    """Raises UnknownField, unless the expression tests somewhere whether that field exists."""
    found, nodes = [], list(tree.walk())
    tested = {each.name or each.value for n in nodes if n.kind == "has" for each in n.walk()}
    tested |= {node.children[0].value for node in nodes if node.name == "@in"}
    # `filter` reuses the declaration of its variable, just after the bracket, as a reference.
    declared = {len(text) - len(text[n.position + 1 :].lstrip()) for n in nodes if n.kind == "loop"}

    def member(part: Part, key: str | int, path: str) -> Part:
        if isinstance(key, int):
            return part.item or Part()
        if part.members is None or (key not in part.members and key in tested):
            return Part()
        if key not in part.members:
            others = shorten(", ".join(part.members), 300) or "none"
            raise UnknownField(f"{path} has no field {shorten(key)!r}; it has {others}")
        return part.members[key]

    def visit(node: Node, loops: Mapping[str, Part], tested_key: str | None = None) -> Part:
        steps: list[tuple[str | int, int, int]] = []
        while step := _step(node, text):
            steps.insert(0, step)
            node = node.children[0]
        if node.kind == "variable":
            path = name = node.name.removeprefix(".")  # With the dot, it is never a loop's.
            part = loops.get(node.name) or roots.get(name, Part())
            spans = [(node.position, text.find(name, node.position) + len(name))]
            for key, start, end in steps:
                part, path = member(part, key, path), path + text[start:end]
                spans.append((start, end))
            first_key = steps[0][0] if steps else tested_key
            if tested_key is not None or node.position in declared:
                spans = []
            found.append(Reference(None if node.name in loops else name, first_key, spans, part))
            return part
        if node.kind == "has":
            visit(node.children[0], loops, node.name)
        elif node.name == "@in" and isinstance(left := node.children[0].value, str):
            visit(node.children[1], loops, left)
        elif node.children:
            item = visit(node.children[0], loops).item or Part()
            for child in node.children[1:]:
                visit(child, {**loops, node.name: item} if node.kind == "loop" else loops)
        return Part()

    visit(tree, {})
    return found


def _step(node: Node, text: str) -> tuple[str | int, int, int] | None:
    """The key of a field or a constant index, with its start and end in the text."""
    at = node.position
    if node.kind == "field":
        return node.name, at, text.find(node.name, at) + len(node.name)
    if node.name == "_[_]" and (key := node.children[1].value) is not None:
        inner = node.children[1].position + (len(key) if isinstance(key, str) else 0)
        return key, at, text.find("]", inner + 1) + 1
    return None
