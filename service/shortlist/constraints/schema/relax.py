"""Rewrites a schema of any draft as one that llguidance can compile.

The result uses the keywords of 2020-12, and all its references point into its own `$defs`. It may
allow more than the original. Each keyword that it leaves out or weakens is noted.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from referencing import Registry
from referencing.exceptions import Unresolvable

from shortlist.constraints.backends.guidance import compiles, schema_grammar
from shortlist.constraints.schema.document import FIELD, VERBATIM, Document
from shortlist.errors import InvalidRequest, shorten
from shortlist.types.pointer import child_pointer

if TYPE_CHECKING:
    from referencing._core import Resolver

Node = dict[str, Any]
Schema = Node | bool

_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_COPIED = {
    *("type", "enum", "const", "required", "pattern", "multipleOf", VERBATIM),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *_COUNTS,
}
_NEVER_MASKED = {
    *("not", "if", "then", "else", "uniqueItems", "contains", "minContains", "maxContains"),
    *("dependencies", "dependentRequired", "dependentSchemas", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}
_SINCE_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("minContains", "maxContains", "dependentRequired", "dependentSchemas"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_MASKED_EXACTLY = {"uuid", "ipv4"}
_MASKED_ROUGHLY = {"date-time", "date", "time", "duration", "email", "hostname", "ipv6", "uri"}
_ONLY_VALIDATED = {
    *("idn-email", "idn-hostname", "iri", "iri-reference", "uri-reference", "uri-template"),
    *("json-pointer", "relative-json-pointer", "regex"),
}


class Relaxation:
    def __init__(self, document: Document, given_up: Collection[str]) -> None:
        """`given_up` names keywords that llguidance supports, but not as this schema uses them."""
        self.unmasked: set[str] = set()
        self.has_verbatim = False
        self._document = document
        self._draft = document.draft.number
        self._given_up = given_up
        self._names: dict[int, str] = {}
        self._pending: list[tuple[str, Any, Resolver[Any]]] = []
        self._pattern_keywords: set[str] = set()
        resource = document.draft.specification.create_resource(document.root)
        definitions: dict[str, Schema] = {}
        root = self._reference_to(document.root, Registry().resolver_with_root(resource))
        while self._pending:  # A loop, since a chain of references can be deeper than the stack.
            name, target, resolver = self._pending.pop()
            definitions[name] = self._relax_within(target, resolver)
        self.schema: Node = {"$ref": root, "$defs": definitions}
        if self.has_verbatim:  # The verbatim mask does not match patterns against keys.
            self.unmasked |= self._pattern_keywords

    def _reference_to(self, target: object, resolver: "Resolver[Any]") -> str:
        if id(target) not in self._names:
            self._names[id(target)] = name = f"d{len(self._names)}"
            self._pending.append((name, target, resolver))
        return f"#/$defs/{self._names[id(target)]}"

    def _relax(self, node: Any, resolver: "Resolver[Any]") -> Schema:
        if isinstance(node, dict):
            resource = self._document.draft.specification.create_resource(node)
            resolver = resolver.in_subresource(resource)
        return self._relax_within(node, resolver)

    def _relax_within(self, node: Any, resolver: "Resolver[Any]") -> Schema:
        if not isinstance(node, dict):
            return node is not False
        pointer = self._document.pointers[id(node)]
        relaxed: Node = {}
        for keyword, value in self._in_force(node).items():
            if self._is_unmasked(keyword, value):
                self.unmasked.add(child_pointer(pointer, keyword))
            elif keyword in _COUNTS and isinstance(value, float) and value.is_integer():
                relaxed[keyword] = int(value)
            elif keyword in _COPIED:
                relaxed[keyword] = value
            elif keyword == "format" and value in _MASKED_EXACTLY | _MASKED_ROUGHLY:
                relaxed[keyword] = value
                if value in _MASKED_ROUGHLY:
                    self.unmasked.add(child_pointer(pointer, keyword))
            elif keyword == "$ref":
                relaxed[keyword] = self._follow(value, resolver)
            elif keyword in ("items", "additionalProperties"):
                relaxed[keyword] = self._relax(value, resolver)
            elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
                relaxed[keyword] = [self._relax(child, resolver) for child in value]
            elif keyword in ("properties", "patternProperties"):
                relaxed[keyword] = {key: self._relax(sub, resolver) for key, sub in value.items()}
        self.has_verbatim |= relaxed.get(VERBATIM, False)
        self._weaken(relaxed, pointer)
        return relaxed

    def _in_force(self, node: Node) -> Node:
        """The keywords that mean something in this draft, as 2020-12 would write them."""
        if "$ref" in node and self._draft <= 7:
            if node.get(VERBATIM):
                problem = f"draft {self._draft} would ignore {VERBATIM} beside $ref"
                raise InvalidRequest(FIELD, f"{problem}; put the $ref inside an allOf")
            return {"$ref": node["$ref"]}
        node = {k: v for k, v in node.items() if _SINCE_DRAFT.get(k, 0) <= self._draft}
        if isinstance(node.get("items"), list):
            node["prefixItems"], node["items"] = node["items"], node.get("additionalItems", True)
        for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
        return node

    def _is_unmasked(self, keyword: str, value: Any) -> bool:
        if keyword == "uniqueItems":
            return bool(value)
        if keyword in ("const", "enum"):  # llguidance would round a large integer to a double.
            listed = value if isinstance(value, list) else [value]
            return any(isinstance(number, int) and abs(number) > 2**53 for number in listed)
        if keyword == "format" and value in _ONLY_VALIDATED:
            return True
        if keyword in self._given_up:
            return keyword not in ("oneOf", "patternProperties")  # These two are only weakened.
        if keyword == "pattern" and "some patterns" in self._given_up:
            return not compiles(schema_grammar({"type": "string", "pattern": value}))
        return keyword in _NEVER_MASKED

    def _weaken(self, relaxed: Node, pointer: str) -> None:
        if "oneOf" in relaxed and "oneOf" in self._given_up:
            self.unmasked.add(child_pointer(pointer, "oneOf"))
            relaxed.setdefault("allOf", []).append({"anyOf": relaxed.pop("oneOf")})
        if relaxed.get("patternProperties"):
            self._pattern_keywords.add(child_pointer(pointer, "patternProperties"))
            if "patternProperties" in self._given_up:
                self.unmasked.add(child_pointer(pointer, "patternProperties"))
                patterned = relaxed.pop("patternProperties").values()
                others = relaxed.get("additionalProperties", True)
                relaxed["additionalProperties"] = {"anyOf": [*patterned, others]}

    def _follow(self, reference: str, resolver: "Resolver[Any]") -> str:
        try:
            found = resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError) as error:
            problem = f"the $ref {shorten(reference)!r} is not within the schema"
            raise InvalidRequest(FIELD, problem) from error
        return self._reference_to(found.contents, found.resolver)
