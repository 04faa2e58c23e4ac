"""The second mask of a schema with verbatim strings.

llguidance cannot put a grammar of ours inside a schema. So this one follows the schema's shape
just closely enough to know which strings are quotations, and the schema's own mask does the rest.
"""

import json
from collections.abc import Callable, Iterable, Sequence

from shortlist.constraints.schema.document import VERBATIM
from shortlist.constraints.schema.relax import Node, Schema
from shortlist.constraints.source import Source

_TYPES = {"null", "boolean", "number", "string", "array", "object"}
_UNIONS = ("anyOf", "oneOf")
_STRUCTURE = {"$ref", "allOf", *_UNIONS, "properties", "additionalProperties", "items"}
_TELLING = {*_STRUCTURE, "prefixItems", "type", "const", "enum", VERBATIM}
_COMMON_RULES = r"""
%llguidance {"no_forcing": true}
anything: "null" | "true" | "false" | NUMBER | STRING | any_array | any_object
any_array: "[" (anything (", " anything)*)? "]"
any_object: "{" (STRING ": " anything (", " STRING ": " anything)*)? "}"
NUMBER: /-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?/
STRING: /"([^"\\\x00-\x1f]|\\.)*"/
QUOTATION: "\"" (RUN & TRIMMED) "\""
TRIMMED: EDGE (/([^\\]|\\.)*/ EDGE)?
EDGE: /[^\s\\]|\\[^nrtf]/
NOTHING: /a/ & /b/
"""


def verbatim_lark(schema: Node, source: Source) -> str:
    source.require_words()
    words = [json.dumps(word, ensure_ascii=False)[1:-1] for word in source.words]
    run = f"RUN: %regex {json.dumps({'substring_chunks': words})}"
    return "\n".join([_COMMON_RULES, run, *_Shapes(schema).rules])


class _Shapes:
    """One rule for each set of schemas that apply to a value together."""

    def __init__(self, root: Node) -> None:
        self._definitions: dict[str, Schema] = root["$defs"]
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, list[Node], frozenset[int]]] = []
        self.rules = [f"start: {self._rule([root])}"]
        while self._pending:
            name, nodes, decided = self._pending.pop()
            alternatives = " | ".join(self._alternatives(name, nodes, decided))
            self.rules.append(f"{name}: {alternatives or 'NOTHING'}")

    def _rule(self, schemas: Iterable[Schema], decided: frozenset[int] = frozenset()) -> str:
        """`decided` holds the id() of each union that has a branch among the schemas."""
        nodes: dict[int, Node] = {}
        queue = list(schemas)
        for schema in queue:
            if schema is False:
                return "NOTHING"
            if isinstance(schema, dict) and schema.keys() & _TELLING and id(schema) not in nodes:
                nodes[id(schema)] = schema
                queue += schema.get("allOf", [])
                if "$ref" in schema:
                    queue.append(self._definitions[schema["$ref"].rpartition("/")[2]])
        if not nodes:
            return "anything"
        if (key := (frozenset(nodes), decided)) not in self._names:
            self._names[key] = name = f"shape{len(self._names)}"
            self._pending.append((name, list(nodes.values()), decided))
        return self._names[key]

    def _alternatives(self, name: str, nodes: list[Node], decided: frozenset[int]) -> list[str]:
        for union in (node[keyword] for node in nodes for keyword in _UNIONS if keyword in node):
            if id(union) not in decided:
                return [self._rule([*nodes, branch], decided | {id(union)}) for branch in union]
        types = _TYPES.intersection(*map(_types_of, nodes))
        shapes: dict[str, Callable[[], str]] = {
            "null": lambda: '"null"',
            "boolean": lambda: '"true" | "false"',
            "number": lambda: "NUMBER",
            "string": lambda: self._string(nodes),
            "array": lambda: self._array(nodes),
            "object": lambda: self._object(name, nodes),
        }
        return [shape() for kind, shape in shapes.items() if kind in types]

    def _string(self, nodes: Sequence[Node]) -> str:
        if any(node.get(VERBATIM) for node in nodes):
            return "QUOTATION"
        # Listed strings matter: they tell the branches of a union apart.
        listed = next((values for node in nodes if (values := _listed(node))), [])
        return " | ".join(_spelling(v) for v in listed if isinstance(v, str)) or "STRING"

    def _array(self, nodes: Sequence[Node]) -> str:
        def item(place: int) -> str:
            return self._rule(
                prefix[place] if place < len(prefix) else node.get("items", True)
                for node in nodes
                for prefix in [node.get("prefixItems", [])]
            )

        fixed = max(1, *(len(node.get("prefixItems", [])) for node in nodes))
        rest = f'(", " {item(fixed)})*'
        for place in range(fixed - 1, 0, -1):
            rest = f'(", " {item(place)} {rest})?'
        return f'"[" ({item(0)} {rest})? "]"'

    def _object(self, name: str, nodes: Sequence[Node]) -> str:
        def value(key: str | None) -> str:
            return self._rule(
                node.get("properties", {}).get(key, _unlisted_values(node)) for node in nodes
            )

        keys = list(dict.fromkeys(key for node in nodes for key in node.get("properties", {})))
        other = f"{name.upper()}_OTHER_KEY"
        members = [f'{_spelling(key)} ": " {value(key)}' for key in keys]
        members.append(f'{other} ": " {value(None)}')
        exceptions = f" & ~({' | '.join(map(_spelling, keys))})" if keys else ""
        self.rules += [f"{other}: STRING{exceptions}", f"{name}_member: {' | '.join(members)}"]
        return f'"{{" ({name}_member (", " {name}_member)*)? "}}"'


def _unlisted_values(node: Node) -> Schema:
    schema: Schema = node.get("additionalProperties", True)
    return True if node.get("patternProperties") else schema


def _listed(node: Node) -> list[object]:
    return [node["const"]] if "const" in node else list(node.get("enum", []))


def _types_of(node: Node) -> set[str]:
    stated = node.get("type", _TYPES)
    types = {stated} if isinstance(stated, str) else set(stated)
    if "integer" in types:
        types.add("number")
    if (listed := _listed(node)) and not any(isinstance(value, str) for value in listed):
        types.discard("string")
    return types


def _spelling(text: str) -> str:
    """A Lark literal for a string as JSON writes it."""
    return json.dumps(json.dumps(text, ensure_ascii=False))
