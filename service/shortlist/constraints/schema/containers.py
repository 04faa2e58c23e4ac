"""The Lark for a schema's arrays and objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from shortlist.constraints.schema import formats
from shortlist.constraints.schema.scalars import ANY_KEY, Scalars, spelling
from shortlist.constraints.schema.shapes import Shape, Variant

Names = Mapping[Shape, str]
"""The rule of each shape that some value can have."""

_UNBOUNDED = 1 << 24
"""No answer has so many items."""
_STATE_BITS = 64


class Punctuation(NamedTuple):
    """An object's punctuation, in Lark."""

    start: str = '"{"'
    comma: str = '", "'
    end: str = '"}"'


@dataclass(frozen=True, eq=False)
class Array:
    items: list[Shape]
    """A shape per position. The last shape also serves all later positions."""
    fewest: int
    most: int

    @classmethod
    def of(cls, variant: Variant) -> Self:
        items = [variant.item(place) for place in range(variant.fixed_items + 1)]
        return cls(items, *_counts(variant, "minItems", "maxItems"))

    @property
    def parts(self) -> list[Shape]:
        return self.items

    def is_possible(self, names: Names) -> bool:
        return self.fewest <= self._most(names)

    def rules(self, name: str, names: Names) -> Iterator[str]:
        """A rule per fixed position, since nested groups would be too deep."""
        most, last = self._most(names), len(self.items) - 1
        yield f'{name}: "[" {self._from(0, most, f"{name}_0")} "]"'
        for place, item in enumerate(self.items[:most]):
            if place == last:
                rest = _repeated(f'(", " {names[item]})', self.fewest - last - 1, most - last - 1)
            else:
                rest = self._from(place + 1, most, f'(", " {name}_{place + 1})')
            yield f"{name}_{place}: {names[item]} {rest}"

    def _from(self, place: int, most: int, items: str) -> str:
        if place >= most:
            return ""
        return items if place < self.fewest else f"{items}?"

    def _most(self, names: Names) -> int:
        impossible = (place for place, item in enumerate(self.items) if item not in names)
        return min(self.most, next(impossible, self.most))


@dataclass(frozen=True)
class _Member:
    key: str
    """The key, in Lark."""
    value: Shape
    is_required: bool = False

    def lark(self, names: Names) -> str:
        return f'{self.key} ": " {names[self.value]}'


@dataclass(frozen=True, eq=False)
class Object:
    """Required keys come in order. An optional key comes at its place or later, and unnamed keys
    come after the required ones.
    """

    variant: Variant
    named: list[_Member]
    others: list[_Member]
    fewest: int
    most: int

    @classmethod
    def of(cls, variant: Variant, scalars: Scalars) -> Self:
        fewest, most = _counts(variant, "minProperties", "maxProperties")
        keys, shapes_of_keys = list(variant.keys), [ANY_KEY]
        if variant.is_closed:
            shapes_of_keys = []
        elif variant.all("propertyNames"):
            keys, shapes_of_keys = _allowed_keys(variant, scalars)
        named = [_Member(spelling(key), variant.member(key), variant.writes(key)) for key in keys]
        others = _others(variant, scalars, shapes_of_keys, [member.key for member in named])
        return cls(variant, named, list(others), fewest, most)

    @property
    def parts(self) -> list[Shape]:
        return [member.value for member in (*self.named, *self.others)]

    def is_possible(self, names: Names) -> bool:
        required = [member.value in names for member in self.named if member.is_required]
        named = sum(member.value in names for member in self.named)
        has_others = any(member.value in names for member in self.others)
        is_enough = has_others or self.fewest <= named
        return all(required) and max(len(required), self.fewest) <= self.most and is_enough

    def rules(self, name: str, names: Names) -> Iterator[str]:
        named = [member for member in self.named if member.value in names]
        other = " | ".join(member.lark(names) for member in self.others if member.value in names)
        needs = [member.is_required for member in named]
        required, optional = sum(needs), needs.count(False)
        spare = self.fewest - required, self.most - required
        is_any_order = _fits_in_state(needs)
        if optional and (other or not is_any_order) and (spare[0] > 0 or self.most < _UNBOUNDED):
            keywords = ("minProperties", "maxProperties")
            self.variant.shapes.leave_to_verdict(self.variant.nodes, *keywords)
            spare = 0, _UNBOUNDED
        if other_rule := f"{name}_other" if other and spare[1] else "":
            yield f"{other_rule}: {other}"
        if not optional:
            members = ' ", " '.join(member.lark(names) for member in named)
            if other_rule:
                more = _repeated(f'(", " {other_rule})', spare[0] - 1, spare[1] - 1)
                others = f"({other_rule} {more})"
                members += f' (", " {others})' if members else others
                members += "?" if spare[0] <= 0 else ""
            yield f'{name}: "{{" {members} "}}"'
        else:
            moves = _any_order(needs, *spare) if is_any_order else _in_order(needs)
            yield from moves.rules(name, [m.lark(names) for m in named], other_rule, Punctuation())


def member_rules(name: str, members: Mapping[str, bool], marks: Punctuation) -> Iterator[str]:
    """Rules for an object in a tool notation. `members` says which Lark items are required."""
    needs = list(members.values())
    if all(needs):
        yield f"{name}: {marks.start} {f' {marks.comma} '.join(members)} {marks.end}"
    else:
        moves = _any_order(needs, 0, _UNBOUNDED) if _fits_in_state(needs) else _in_order(needs)
        yield from moves.rules(name, list(members), "", marks)


def _fits_in_state(needs: list[bool]) -> bool:
    return needs.count(False) + max(sum(needs).bit_length(), 1) <= _STATE_BITS


@dataclass(frozen=True)
class _Moves:
    """How an object goes from key to key, in llguidance's rules with 64 bits of state."""

    keys: list[tuple[str, str]]
    """Per key: the condition on which it may come, and the state after it."""
    may_end: str
    may_go_on: str
    may_be_empty: bool

    def rules(self, name: str, members: list[str], other: str, marks: Punctuation) -> Iterator[str]:
        """`other` is the rule for a member that the schema does not name, if there may be any."""
        moves = zip(members, self.keys, strict=True)
        options = [f"{member} {name}_next::{state} %if {when}" for member, (when, state) in moves]
        start, comma, end = marks
        options += [f"{other} {name}_next::_ %if {self.may_end}"] if other else []
        yield f"{name}: {start} {name}_key::0" + f" | {start} {end}" * self.may_be_empty
        yield f"{name}_key::_: {' | '.join(options)}"
        when = "true" if other else self.may_go_on
        yield f"{name}_next::_: {comma} {name}_key::_ %if {when} | {end} %if {self.may_end}"


def _any_order(needs: list[bool], fewest: int, most: int) -> _Moves:
    """The state has a bit for each optional key, and above those counts the required ones."""
    optional = needs.count(False)
    used, count = f"[0:{optional}]", f"[{optional}:{_STATE_BITS}]"
    has_room = f"bit_count_lt({used}, {min(most, optional)})"
    keys, required = [], 0
    for place, is_required in enumerate(needs):
        if is_required:
            keys.append((f"eq({count}, {required})", f"incr({count})"))
            required += 1
        else:
            when = f"bit_clear({place - required})"
            when = f"and({when}, ge({count}, {required}))" if required else when
            when = f"and({when}, {has_room})" if most < optional else when
            keys.append((when, f"set_bit({place - required})"))
    has_all = f"ge({count}, {required})"
    may_end = f"and({has_all}, bit_count_ge({used}, {max(fewest, 0)}))"
    return _Moves(keys, may_end, f"or(not({has_all}), {has_room})", not required and fewest <= 0)


def _in_order(needs: list[bool]) -> _Moves:
    """The state is how many keys have been written or passed over."""
    keys, passed = [], 0
    for place, is_required in enumerate(needs):
        keys.append((f"and(ge(_, {passed}), le(_, {place}))", str(place + 1)))
        passed = place + 1 if is_required else passed
    return _Moves(keys, f"ge(_, {passed})", f"lt(_, {len(needs)})", not passed)


def _allowed_keys(variant: Variant, scalars: Scalars) -> tuple[list[str], list[str]]:
    """Under `propertyNames`: the keys that are listed, and a terminal for each other kind."""
    keys, kinds, is_exact = list(variant.keys), [], not variant.keys
    for names in variant.shapes.of(variant.all("propertyNames")).variants:
        if names.values is not None:
            keys += [value for value in names.values if isinstance(value, str)]
        elif "string" in names.types:
            shortest, longest = _counts(names, "minLength", "maxLength")
            lengths = [rf"^[\s\S]{{{shortest},{longest}}}$"] * (
                shortest > 0 or longest < _UNBOUNDED
            )
            outlines = [formats.PATTERNS[f] for f in names.all("format")]
            terminals = [*map(scalars.key_matching, [*names.all("pattern"), *lengths, *outlines])]
            kinds.append(" & ".join(filter(None, terminals)) or ANY_KEY)
            is_exact &= None not in terminals and not names.is_verbatim
    if not is_exact:
        variant.shapes.leave_to_verdict(variant.nodes, "propertyNames")
    return list(dict.fromkeys(keys)), kinds


def _others(
    variant: Variant, scalars: Scalars, kinds: list[str], taken: list[str]
) -> Iterator[_Member]:
    patterned = {p: scalars.key_matching(p) for ps in variant.all("patternProperties") for p in ps}
    if len(patterned) > 1 or None in patterned.values():  # One key may match several.
        variant.shapes.leave_to_verdict(variant.nodes, "patternProperties")
    named = [" | ".join(taken)] if taken else []
    masked = [terminal for terminal in patterned.values() if terminal]
    for kind in kinds:
        for pattern, terminal in patterned.items():
            if key := scalars.key([kind, terminal] if terminal else [kind], named):
                yield _Member(key, variant.other_member(pattern))
        value = variant.other_member()
        if value.variants and (key := scalars.key([kind], [*named, *masked])):
            yield _Member(key, value)


def _counts(variant: Variant, lower: str, upper: str) -> tuple[int, int]:
    return min(max([0, *variant.all(lower)]), _UNBOUNDED), min([_UNBOUNDED, *variant.all(upper)])


def _repeated(item: str, fewest: int, most: int) -> str:
    if most > _UNBOUNDED // 2:
        return f"{item}{{{fewest},}}" if fewest > 0 else f"{item}*"
    return f"{item}{{{max(fewest, 0)},{most}}}" if most else ""
