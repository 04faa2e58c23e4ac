"""The mask for a list whose items must differ, where they are listed values or quotations.

A prefix of an item is *spent* once every item that starts with it is in the list. After "cancer",
the prefix `"cancer"` is spent, but `"cancer` is not while "cancer risk" remains. The mask forbids
the tokens that reach a spent prefix, and the comma once the empty prefix is spent. So no token
leads to a dead end.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, product
from operator import itemgetter
from os.path import commonprefix
from typing import Self, TypeVar

from shortlist.constraints.backends.libraries import Trie
from shortlist.constraints.holes import Continuations
from shortlist.constraints.quoting import Quotation
from shortlist.constraints.repeats import Repeats

_QUOTE, _COMMA, _GAP, _BRACKET = b'"', b",", b" ", b"]"
_Moving = TypeVar("_Moving", "_Prefix", "UniqueList")


@dataclass(eq=False)
class _Listed:
    """The listed values that start with the `length` bytes so far."""

    trie: Trie
    spellings: Sequence[bytes]
    """Sorted."""
    length: int = 0
    _continuations: dict[bytes, Continuations] = field(default_factory=dict)

    @property
    def can_end(self) -> bool:
        return len(self.spellings[0]) == self.length

    @property
    def forced(self) -> bytes:
        shared = commonprefix([self.spellings[0], self.spellings[-1]])  # noqa: RUF071 - not paths
        return (shared or b"")[self.length :]

    @property
    def next_bytes(self) -> list[int]:
        return list(self._children)

    def after(self, byte: int) -> "_Listed | None":
        return self._children.get(byte)

    def continuations(self, lead: bytes) -> Continuations:
        if lead not in self._continuations:
            found = [(lead, self)]
            for text, node in found:
                longer = ((text + bytes([byte]), child) for byte, child in node._children.items())
                found += (each for each in longer if self.trie.has_prefix(each[0]))
            inner = self.trie.tokens(text for text, _ in found[1:])
            whole = [text for text, node in found if node.can_end]
            self._continuations[lead] = Continuations(self.trie, inner, whole)
        return self._continuations[lead]

    @cached_property
    def _children(self) -> dict[int, "_Listed"]:
        groups = groupby(self.spellings[self.can_end :], itemgetter(self.length))
        return {byte: _Listed(self.trie, [*group], self.length + 1) for byte, group in groups}


@dataclass(eq=False)
class _Quoted:
    """A quotation as a JSON string, until its closing quote."""

    trie: Trie
    quotation: Quotation
    is_open: bool = False
    can_end = False
    forced = b""
    _continuations: dict[bytes, Continuations] = field(default_factory=dict)

    @property
    def next_bytes(self) -> list[int]:
        return [*_QUOTE, *self.quotation.next_bytes] if self.is_open else [*_QUOTE]

    def after(self, byte: int) -> "_Listed | _Quoted | None":
        if not self.is_open:
            return self._opened if byte in _QUOTE else None
        if byte in _QUOTE and self.quotation.can_end:
            return _Listed(self.trie, [b""])
        quotation = self.quotation.after(byte)
        return _Quoted(self.trie, quotation, is_open=True) if quotation else None

    def continuations(self, lead: bytes) -> Continuations:
        if lead not in self._continuations:
            opening = [] if self.is_open else [lead + _QUOTE]
            within = self.quotation.continuations(opening[0] if opening else lead)
            whole = [*filter(self.trie.has_prefix, (text + _QUOTE for text in within.whole))]
            inner = within.inner + self.trie.tokens([*opening, *whole])
            self._continuations[lead] = Continuations(self.trie, inner, whole)
        return self._continuations[lead]

    @cached_property
    def _opened(self) -> "_Quoted":
        return _Quoted(self.trie, self.quotation, is_open=True)


_Kinds = Sequence[_Listed | _Quoted]
_Trail = tuple[_Kinds, "_Trail"] | None


@dataclass(frozen=True, eq=False)
class _Prefix:
    """The start of an item, with each kind of item that it may become."""

    kinds: _Kinds
    text: bytes = b""
    trail: _Trail = None
    """The kinds at each shorter length. Keeping their texts too would take quadratic memory."""

    @property
    def shorter(self) -> "_Prefix | None":
        return _Prefix(self.trail[0], self.text[:-1], self.trail[1]) if self.trail else None

    @property
    def is_whole(self) -> bool:
        return any(kind.can_end for kind in self.kinds)

    def after(self, byte: int) -> "_Prefix | None":
        kinds = [moved for kind in self.kinds if (moved := kind.after(byte))]
        return (
            _Prefix(kinds, self.text + bytes([byte]), (self.kinds, self.trail)) if kinds else None
        )

    def longer(self) -> Iterator["_Prefix"]:
        next_bytes = {byte for kind in self.kinds for byte in kind.next_bytes}
        return filter(None, map(self.after, next_bytes))


class Items:
    """The values that a list may choose from."""

    def __init__(
        self, listed: Sequence[Sequence[bytes]], quotations: Sequence[Quotation], trie: Trie
    ) -> None:
        """`listed` has all the spellings of each listed value, such as 1 and 1.0."""
        self.trie = trie
        self._spellings: Mapping[bytes, Sequence[bytes]] = {
            spelling: spellings for spellings in listed for spelling in spellings
        }
        kinds = [_Listed(trie, sorted(self._spellings))] if listed else []
        self.start = _Prefix([*kinds, *(_Quoted(trie, each) for each in quotations)])
        for quotation, lead in product(quotations, (b"", _GAP + _QUOTE)):
            quotation.continuations(lead)  # Slow in a long source, so done while compiling.

    def count(self, most: int) -> int:
        """How many different values there are, or `most` if there are more."""
        if most <= 1:  # Each kind has a value, though its end may be far off.
            return min(most, len(self.start.kinds))
        values, stack = set[bytes](), [self.start]
        while stack and len(values) < most:
            stack += (longer := [*stack.pop().longer()])
            texts = (prefix.text for prefix in longer if prefix.is_whole)
            values.update(self._spellings.get(text, [text])[0] for text in texts)
        return min(most, len(values))

    def equal_to(self, item: _Prefix) -> Iterator[_Prefix]:
        """A whole item, and its other spellings."""
        yield item
        for spelling in self._spellings.get(item.text, ()):
            if spelling != item.text and (other := _past(self.start, spelling)):
                yield other


@dataclass(frozen=True, eq=False)
class UniqueList:
    """The filling between the brackets of a list that has at least one item."""

    items: Items
    fewest: int
    most: int
    """Like `fewest`, it counts the current item and those after it."""
    prefix: _Prefix
    """The current item so far."""
    gap: bytes = b""
    """What is still to be written between the comma and that item."""
    used: frozenset[bytes] = frozenset()
    """Every spelling of each earlier item."""
    spent: frozenset[bytes] = frozenset()

    @classmethod
    def start(cls, items: Items, fewest: int, most: int) -> Self:
        """There must be at least `fewest` items to choose from."""
        return cls(items, fewest, most, items.start)

    @property
    def can_end(self) -> bool:
        return self.fewest <= 1 and self._has_new_item

    @property
    def forced(self) -> bytes:
        first, *others = self.prefix.kinds
        return b"" if others else self.gap + first.forced

    def after(self, byte: int) -> "UniqueList | None":
        if self.gap:
            return replace(self, gap=b"") if byte in self.gap else None
        if byte in _COMMA and self.prefix.is_whole:
            return self._after_comma
        prefix = self.prefix.after(byte)
        return replace(self, prefix=prefix) if prefix and prefix.text not in self.spent else None

    def continuations(self, lead: bytes) -> Continuations:
        """Takes the tokens that fit any item, and then removes those that lead to a repeat."""
        trie, text, start = self.items.trie, self.prefix.text, lead + self.gap
        options = [kind.continuations(start) for kind in self.prefix.kinds]
        inner = set(trie.tokens([start] if self.gap else [])).union(*(o.inner for o in options))
        whole = {head for option in options for head in option.whole}
        used = {head for head in whole if text + head[len(start) :] in self.used}
        repeats = self._repeating(start, used)
        endings: dict[int, int] = {}
        for head in sorted(whole - used):
            inner.update(commas := self._with_comma(lead, head))
            if self.fewest <= 1 and (without_comma := trie.tokens([head + _BRACKET, head])):
                endings |= dict.fromkeys(commas, without_comma[0])
        last = [*whole - used] if self.fewest <= 1 else []
        return Continuations(trie, [*inner - repeats], last, Repeats(repeats, endings))

    def _repeating(self, start: bytes, used: Set[bytes]) -> set[int]:
        """The tokens that reach a spent prefix, or that end an item after one of `used`."""
        trie, text = self.items.trie, self.prefix.text
        texts = [start + each[len(text) :] for each in self.spent if each.startswith(text)]
        for head, mark in product(used, (_COMMA, _BRACKET)):
            texts += trie.starting_with(head + mark)
        return set(trie.tokens(texts))

    def _with_comma(self, lead: bytes, head: bytes) -> list[int]:
        """The tokens that end the item with `head`, which starts with `lead`, and begin another."""
        pieces = self.items.trie.starting_with(head + _COMMA)
        ended = _past(self, head[len(lead) :]) if pieces else None
        return self.items.trie.tokens(each for each in pieces if _past(ended, each[len(head) :]))

    @property
    def _has_new_item(self) -> bool:
        return self.prefix.is_whole and self.prefix.text not in self.used

    @cached_property
    def _after_comma(self) -> "UniqueList | None":
        if not self._has_new_item or self.most == 1:
            return None
        used, spent = set(self.used), set(self.spent)

        def is_spent(prefix: _Prefix) -> bool:
            is_new_item = prefix.is_whole and prefix.text not in used
            return not is_new_item and all(each.text in spent for each in prefix.longer())

        prefix: _Prefix | None
        for prefix in self.items.equal_to(self.prefix):
            used.add(prefix.text)
            while prefix and is_spent(prefix):
                spent.add(prefix.text)
                prefix = prefix.shorter
        if b"" in spent:
            return None
        counts, memory = (self.fewest - 1, self.most - 1), (frozenset(used), frozenset(spent))
        return UniqueList(self.items, *counts, self.items.start, _GAP, *memory)


def _past(start: _Moving | None, text: bytes) -> _Moving | None:
    for byte in text:
        start = start and start.after(byte)
    return start
