"""The Lark for a schema's strings, numbers, keys and listed values."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from shortlist.constraints.automaton import Demands, can_follow
from shortlist.constraints.backends.guidance import (
    Guidance,
    is_satisfiable,
    lark_regex,
    lark_schema,
)
from shortlist.constraints.holes import Holes
from shortlist.constraints.numbers import Interval
from shortlist.constraints.pattern import for_mask, for_whole_text, without_assertions
from shortlist.constraints.quoting import Quotations
from shortlist.constraints.schema import formats
from shortlist.constraints.schema.relax import Node
from shortlist.constraints.schema.shapes import Variant
from shortlist.constraints.source import Source
from shortlist.errors import MaskError

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum")
_BOUNDS = (*_LOWER_BOUNDS, "maximum", "exclusiveMaximum")
_LONGEST_BESIDE_A_PATTERN = 2000
_SAFE_INTEGER = 2**53
_BEFORE_A_STRING = ('": "', ', "', '["')
_AFTER_A_STRING = ('", "', '"}, ', '"], ', '"}}', '"}]', '"]}', '"]]')
_UNESCAPED = r'[^"\\\x00-\x1f]'
ANY_TEXT = r"/[^\x00]*/"
_CODE = (
    "00(0[0-7bef]|1[0-9a-f]|[89a-f][0-9a-f])"
    "|(0[1-9a-f]|[1-9a-cef][0-9a-f]|d[0-7])[0-9a-f]{2}"
    r"|d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
)
"""What may follow `\\u`: a control character that has no short escape, or one beyond ASCII."""
ANY_KEY = rf'/"({_UNESCAPED}|\\["\\bfnrt]|\\u({_CODE}))*"/'


class Scalars:
    """Each method gives an item of a rule, or None where no value is possible."""

    def __init__(
        self, guidance: Guidance, source: Source, holes: Holes, quotations: Quotations
    ) -> None:
        self._guidance, self._source = guidance, source
        self._holes, self._quotations = holes, quotations
        self._names: dict[str, str] = {}
        self._markers: dict[Demands, str | None] = {}
        self._tried: dict[str, bool | None] = {}

    @property
    def definitions(self) -> list[str]:
        return [f"{name}: {body}" for body, name in self._names.items()]

    def of(self, variant: Variant) -> Iterator[str | None]:
        types = variant.types
        if (values := listed_values(variant, self._source)) is not None:
            nested = [value for value in values if isinstance(value, list | dict)]
            flat = [value for value in values if not isinstance(value, list | dict)]
            yield self.terminal(" | ".join(map(_any_spelling, flat)))
            yield from map(_nested, nested)
            return
        if "string" in types:
            yield self._quotation(variant) if variant.is_verbatim else self._string(variant)
        if "integer" in types:
            yield self._number(variant)
        yield from ['"true"', '"false"'] * ("boolean" in types) + ['"null"'] * ("null" in types)

    def unquoted(self, variant: Variant) -> str | None:
        """The body of a terminal for the variant's strings, without quotes or escapes."""
        if (values := listed_values(variant, self._source)) is not None:
            return " | ".join(json.dumps(v) for v in values if isinstance(v, str)) or None
        bodies = [ANY_TEXT]
        for node, keyword, rule in _string_rules(variant):
            count = {"minLength": f"{node[keyword]},", "maxLength": f"0,{node[keyword]}"}
            pattern = rule.get("pattern", formats.PATTERNS.get(rule.get("format", "")))
            whole = rf"[\s\S]{{{count[keyword]}}}" if pattern is None else for_whole_text(pattern)
            stricter = [*bodies, lark_regex(whole)]
            if (is_possible := self._try(self._guidance.can_match, " & ".join(stricter))) is None:
                variant.shapes.leave_to_verdict([node], keyword)
            elif not is_possible:
                return None
            else:
                bodies = stricter
        return " & ".join(bodies)

    def unquoted_quotation(self, variant: Variant, before: str, after: str) -> str | None:
        start = self._quotations.start(demands_of(variant), escaped=False)
        return json.dumps(self._holes.marker(start, [before], [after])) if start else None

    def terminal(self, body: str | None) -> str | None:
        return self._names.setdefault(body, f"T{len(self._names)}") if body else None

    def key(self, matching: Sequence[str], avoiding: Sequence[str]) -> str | None:
        """A terminal for the keys that match all of some terminals and none of others."""
        body = " & ".join([*matching, *(f"~({other})" for other in avoiding)])
        is_plain = list(matching) == [ANY_KEY] and all(other[0] == '"' for other in avoiding)
        is_possible = is_plain or self._try(self._guidance.can_match, body)
        return self.terminal(body) if is_possible else None

    def key_matching(self, pattern: str) -> str | None:
        """A terminal's body, or None if the mask cannot take the pattern."""
        body = f'("\\"" (/{_UNESCAPED}*/ & {lark_regex(for_whole_text(pattern))}) "\\"")'
        return None if self._try(self._guidance.can_match, body) is None else body

    def _string(self, variant: Variant) -> str | None:
        """Drops as few string rules as llguidance needs to compile it, the last ones first."""
        rules = list(_string_rules(variant))
        counts = range(len(rules), max(len(rules) - 3, 0), -1)
        for kept in (kept for count in counts for kept in combinations(rules, count)):
            item = lark_schema({"type": "string", "allOf": [rule for _, _, rule in kept]})
            if (is_possible := self._try(is_satisfiable, item)) is not None:
                break
        else:
            kept, item, is_possible = (), lark_schema({"type": "string"}), True
        for node, keyword, _ in (rule for rule in rules if rule not in kept):
            variant.shapes.leave_to_verdict([node], keyword)
        return self._rule(item) if is_possible else None

    def _quotation(self, variant: Variant) -> str | None:
        if (demands := demands_of(variant)) not in self._markers:
            start = self._quotations.start(demands)
            marker = self._holes.marker(start, _BEFORE_A_STRING, _AFTER_A_STRING) if start else None
            self._markers[demands] = marker and json.dumps(f'"{marker}"')
        return self._markers[demands]

    def _number(self, variant: Variant) -> str | None:
        interval = Interval(whole="number" not in variant.types)
        for keyword in _BOUNDS:
            limit = Interval.above if keyword in _LOWER_BOUNDS else Interval.below
            for bound in variant.all(keyword):
                interval = limit(interval, bound, strictly=keyword.startswith("exclusive"))
        low, high = interval.ends()
        if low > high and not interval.whole and _are_ordered(variant):
            # The range is narrower than the last decimal that is written.
            variant.shapes.leave_to_verdict(variant.nodes, *_BOUNDS)
            interval = replace(interval, low=None, high=None)
        elif low <= high and (factors := variant.all("multipleOf")):
            safe = [{"minimum": -_SAFE_INTEGER, "maximum": _SAFE_INTEGER}]
            bounds = [{k: b} for k in _BOUNDS for b in variant.all(k) if abs(b) < _SAFE_INTEGER]
            rules = [*safe, *bounds, *({"multipleOf": factor} for factor in factors)]
            item = lark_schema({"type": "integer" if interval.whole else "number", "allOf": rules})
            is_safe = low < _SAFE_INTEGER and high > -_SAFE_INTEGER
            if is_safe and (is_possible := self._try(is_satisfiable, item)) is not None:
                return self._rule(item) if is_possible else None
            variant.shapes.leave_to_verdict(variant.nodes, "multipleOf")
        return self.terminal(interval.lark())

    def _rule(self, body: str) -> str:
        return self._names.setdefault(body, f"scalar{len(self._names)}")

    def _try(self, test: Callable[[str], bool], item: str) -> bool | None:
        """Whether any text matches the item. None if llguidance cannot tell."""
        if item not in self._tried:
            try:
                self._tried[item] = test(item)
            except MaskError:
                self._tried[item] = None
        return self._tried[item]


def listed_values(variant: Variant, source: Source) -> list[object] | None:
    if (values := variant.values) and variant.is_verbatim and source.is_known:
        return [v for v in values if not isinstance(v, str) or source.contains(v)]
    return values


def demands_of(variant: Variant) -> Demands:
    patterns = [formats.PATTERNS[f] for f in variant.all("format")]
    for node in (node for node in variant.nodes if "pattern" in node):
        if can_follow(pattern := _regular_part(variant, node)):
            patterns.append(pattern)
        else:
            variant.shapes.leave_to_verdict([node], "pattern")
    shortest, longest = variant.all("minLength"), variant.all("maxLength")
    return Demands(tuple(patterns), max([1, *shortest]), min(longest, default=None))


def _string_rules(variant: Variant) -> Iterator[tuple[Node, str, Node]]:
    """Each rule with its node and keyword. llguidance cannot intersect large regexes."""
    has_pattern = bool(variant.all("pattern"))
    for node in variant.nodes:
        if "pattern" in node:
            yield node, "pattern", {"pattern": _regular_part(variant, node)}
        if name := node.get("format"):
            is_ours = has_pattern or name not in formats.MASKED_BY_LLGUIDANCE
            rule = {"pattern": formats.PATTERNS[name]} if is_ours else {"format": name}
            yield node, "format", rule
        for keyword in (keyword for keyword in ("minLength", "maxLength") if keyword in node):
            if has_pattern and node[keyword] > _LONGEST_BESIDE_A_PATTERN:
                variant.shapes.leave_to_verdict([node], keyword)
            else:
                yield node, keyword, {keyword: node[keyword]}
    for node in (node for node in variant.nodes if node.get("format") in formats.WITH_FREE_TEXT):
        yield node, "format", {"pattern": formats.DIGITS_END}


def _regular_part(variant: Variant, node: Node) -> str:
    tokens = for_mask(node["pattern"])
    if (kept := without_assertions(tokens)) != tokens:
        variant.shapes.leave_to_verdict([node], "pattern")
    return "".join(kept)


def _are_ordered(variant: Variant) -> bool:
    low = max([*variant.all("minimum"), *variant.all("exclusiveMinimum")])
    high = min([*variant.all("maximum"), *variant.all("exclusiveMaximum")])
    is_excluded = low in variant.all("exclusiveMinimum") or high in variant.all("exclusiveMaximum")
    return bool(low < high if is_excluded else low <= high)


def spelling(value: object) -> str:
    """A Lark literal for a scalar as JSON writes it."""
    return json.dumps(json.dumps(value, ensure_ascii=False))


def spellings(value: object) -> list[str]:
    """The ways in which the mask writes a listed scalar."""
    if isinstance(value, float) and value.is_integer() and abs(value) < _SAFE_INTEGER:
        return [json.dumps(value), json.dumps(int(value))]
    return [json.dumps(value, ensure_ascii=False)]


def _any_spelling(value: object) -> str:
    return " | ".join(map(json.dumps, spellings(value)))


def _nested(value: object) -> str:
    """An array or object as many terminals, since one would hide a shorter one in a union."""
    if isinstance(value, dict):
        members = (f'{spelling(key)} ": " {_nested(item)}' for key, item in value.items())
        return '"{" ' + ' ", " '.join(members) + ' "}"'
    if isinstance(value, list):
        return '"[" ' + ' ", " '.join(map(_nested, value)) + ' "]"'
    return f"({_any_spelling(value)})"
