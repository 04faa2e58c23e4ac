"""Merges what was found in the pieces of a document into one answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

from shortlist.constraints.json_text import object_text
from shortlist.constraints.schema.pieces import Layout, Members
from shortlist.constraints.source import Source
from shortlist.errors import shorten
from shortlist.scoring.claims import Claim, Part
from shortlist.scoring.findings import Findings, upheld
from shortlist.types.answer import Span, child_pointer
from shortlist.types.response import Field, Reading

_LIST, _SINGLE = -1, -2
"""The forms of a value, besides the kinds of object."""


@dataclass(frozen=True)
class Merged:
    text: str
    fields: tuple[Field, ...]
    lacking: tuple[str, ...]
    """The pointers of the required values that no piece gave."""
    warnings: tuple[str, ...]
    quoted: frozenset[str]
    """The values that stand in the document, with single spaces."""


@dataclass(eq=False)
class _Found:
    """One claim, over all the pieces."""

    claim: Claim
    """From the candidate that was surest of it."""
    position: int
    shares: dict[int, float] = field(default_factory=dict)
    """By piece."""
    support: float = 0.0
    lesser: list["_Found"] = field(default_factory=list)
    """Other items, which say only a part of what this one says."""

    def shares_of(self, part: Part) -> dict[int, float]:
        shares = defaultdict[int, float](float, self.shares)
        for other in self.lesser:
            if part.fact in other.claim.facts:
                for piece, share in other.shares.items():
                    shares[piece] = max(shares[piece], share)
        return dict(sorted(shares.items()))


def merge(
    layout: Layout, document: str, pieces: Sequence[Span], findings: Sequence[Findings]
) -> Merged:
    writer = _Writer(document, pieces)
    found: dict[int, _Found] = {}
    for claim, position in upheld(pieces, findings, writer.spans_in):
        known = found.setdefault(claim.key, _Found(claim, position))
        known.claim = max(known.claim, claim, key=lambda each: each.confidence)
        known.position = min(known.position, position)
    for piece, each in enumerate(findings):
        for key in each.backing.keys() & found.keys():
            share, confidence = each.backing[key]
            found[key].shares[piece] = share
            # Squared, or the guesses of many pieces would outweigh the one piece that knows.
            found[key].support += (share * confidence) ** 2
    text = writer.value(layout, [*found.values()], "", 0)
    parts = tuple(writer.fields), tuple(writer.lacking), tuple(writer.warnings)
    return Merged(text or "null", *parts, frozenset(writer.quoted))


class _Writer:
    def __init__(self, document: str, pieces: Sequence[Span]) -> None:
        self.fields: list[Field] = []
        self.lacking: list[str] = []
        self.warnings: list[str] = []
        self.quoted: set[str] = set()
        self._pieces = pieces
        self._source = cache(lambda piece: Source(document[slice(*pieces[piece])]))

    def value(self, layout: Layout, found: list[_Found], pointer: str, depth: int) -> str | None:
        """The JSON at a pointer that is `depth` objects down, or None if a value is lacking.

        Where the schema allows several forms, such as a list or a string, the best supported wins.
        """
        if not found:
            return self._blank(layout, pointer, depth)
        by_form = defaultdict[int, list[_Found]](list)
        for each in found:
            steps, is_item = each.claim.place
            form = steps[depth][0] if len(steps) > depth else _LIST if is_item else _SINGLE
            by_form[form].append(each)
        form = max(by_form, key=lambda form: math.fsum(each.support for each in by_form[form]))
        if form == _SINGLE:
            best = max(by_form[form], key=lambda each: each.support)
            return self._claimed(best, pointer)
        if form == _LIST:
            items = sorted(_fullest(by_form[form]), key=lambda each: each.position)
            texts = (self._claimed(item, f"{pointer}/{at}") for at, item in enumerate(items))
            return f"[{', '.join(texts)}]"
        return self._object(layout.members(form), by_form[form], pointer, depth)

    def _blank(self, layout: Layout, pointer: str, depth: int) -> str | None:
        if layout.blank is None and layout.is_object:
            return self._object(layout.members(0), [], pointer, depth)
        if layout.blank is None:
            self.lacking.append(pointer)
        return layout.blank

    def _object(self, members: Members, found: list[_Found], pointer: str, depth: int) -> str:
        by_key: dict[str, list[_Found]] = {key: [] for key in members.named}
        for each in found:
            by_key.setdefault(each.claim.place.steps[depth][1], []).append(each)
        texts = {
            key: self._member(members, key, own, child_pointer(pointer, key), depth + 1)
            for key, own in by_key.items()
            if own or key in members.always or members.of(key).is_shown_empty
        }
        return object_text({key: text for key, text in texts.items() if text})

    def _member(
        self, members: Members, key: str, found: list[_Found], pointer: str, depth: int
    ) -> str | None:
        """An object that lacks a required value is left out, if the answer can do without it."""
        layout, fields, lacking = members.of(key), len(self.fields), len(self.lacking)
        text = self.value(layout, found, pointer, depth)
        if len(self.lacking) == lacking or (key in members.always and layout.blank is None):
            return text
        cause = f"no piece gave a value for {shorten(self.lacking[lacking])}"
        self.warnings.append(f"what was found for {shorten(pointer)} is left out, since {cause}")
        del self.fields[fields:], self.lacking[lacking:]
        return layout.blank if key in members.always else None

    def _claimed(self, found: _Found, pointer: str) -> str:
        for part in found.claim.parts:
            shares = found.shares_of(part)
            spans = {span for piece in shares for span in self.spans_in(part.words, piece)}
            self.quoted.update([part.words] if spans else [])
            self.fields.append(
                replace(
                    part.field,
                    path=pointer + part.field.path,
                    agreement=max(shares.values()),
                    spans=tuple(sorted(spans)),
                    readings=tuple(Reading(*each) for each in shares.items()),
                )
            )
        return found.claim.text

    def spans_in(self, words: str, piece: int) -> Iterator[Span]:
        offset = self._pieces[piece].start
        for start, end in self._source(piece).spans(words):
            yield Span(offset + start, offset + end)


def _fullest(items: Sequence[_Found]) -> Iterator[_Found]:
    """Folds each object into the one other that has all its values and more, if there is just one.

    {"name": "Ann", "age": null} is the same item as {"name": "Ann", "age": 40}. Two objects that
    each have a value which the other lacks stay apart, since no piece put the two together.
    """
    holders = defaultdict[tuple[str, str], list[_Found]](list)
    for item in sorted(items, key=lambda each: -len(each.claim.facts)):
        facts = item.claim.facts
        rarest = min((holders[fact] for fact in facts), key=len)
        fuller = (each for each in rarest if facts < each.claim.facts)
        match [*islice(fuller, 2)] if item.claim.text.startswith("{") else []:
            case [only]:
                only.lesser.append(item)
                only.position = min(only.position, item.position)
            case _:
                for fact in facts:
                    holders[fact].append(item)
                yield item
