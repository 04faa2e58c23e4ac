"""Writes calls as a Lark grammar, around the rules of each tool's schema."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import Self

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.schema.brackets import without_a_lone_bracket
from shortlist.constraints.schema.containers import Punctuation, member_rules
from shortlist.constraints.schema.mask import JsonRules
from shortlist.constraints.schema.relax import Node
from shortlist.constraints.schema.scalars import ANY_TEXT
from shortlist.constraints.schema.shapes import TYPES, Shape, Shapes, Variant
from shortlist.constraints.source import Source
from shortlist.constraints.tools.signature import Signature
from shortlist.errors import InvalidRequest, MaskError
from shortlist.model.vocabulary import Spellings
from shortlist.types.answer import child_pointer
from shortlist.types.constraint import RESERVED, Matcher, allows
from shortlist.types.tools import CALL_ID, CALL_ID_PATTERN, NAME_KEY, CallSyntax, Tags

_NO_STRING: Node = {"type": [name for name in TYPES if name != "string"]}
_NOTHING = '""'
_NOT_BLANK = r"/\s*[^\s\x00][^\x00]*/"


class CallGrammar:
    def __init__(
        self,
        signatures: Sequence[Signature],
        syntax: CallSyntax,
        source: Source,
        libraries: Libraries,
    ) -> None:
        self._syntax, self._source, self._libraries = syntax, source, libraries
        self._controls = libraries.vocabulary.controls
        self._spellings = Spellings(self._controls)
        roots = [signature.shape for signature in signatures]
        if tags := syntax.tags:
            roots = [_in_json(shape, tags) for s in signatures for _, _, shape in s.members()]
        self._json = JsonRules(roots, source, libraries)
        self._rules: list[str] = []
        self._unquotable: list[InvalidRequest] = []
        """One refusal per tool that cannot be called, because it has nothing to quote."""
        self._calls = defaultdict[str, list[str]](list)
        """The alternatives of one rule for each order of a call's keys."""
        for signature in signatures:
            self._add_calls(signature)

    def matcher(self, *, parallel: bool, required: bool, answer: Shapes | None) -> Matcher:
        """`answer` is the schema of an answer that makes no call."""
        if answer is None:
            return self._calls_matcher(parallel=parallel, or_text=not required)
        rules = JsonRules([answer.root], self._source, self._libraries)
        if answer.root not in rules.names:
            raise rules.why_impossible(answer.root)
        start = f"{self._literal(self._syntax.text_lead)} {rules.names[answer.root]}"
        calls = [self._calls_matcher(parallel=parallel, or_text=False)] if self._calls else []
        json_answer = without_a_lone_bracket(rules.matcher(start), self._libraries.vocabulary)
        return _Either([json_answer, *calls])

    def _calls_matcher(self, *, parallel: bool, or_text: bool) -> Matcher:
        syntax, rules, options = self._syntax, [], []
        if self._calls:
            rules = [f"{name}: {' | '.join(calls)}" for name, calls in self._calls.items()]
            rules.append(f"first: {' | '.join(self._first_calls(or_text))}")
            repeats = parallel and syntax.between is not None
            later = (f"{self._literal(text)} {rule}" for text, rule in self._orders(syntax.between))
            more = f"({' | '.join(later)})*" if repeats else ""
            options.append(f"first {more} {self._literal(syntax.closing)}")
        if or_text:
            text = self._json.scalars.terminal(f"{_NOT_BLANK} & {self._no_call()}")
            options.append(f"{self._literal(syntax.text_lead)} {text}")
        if not options:
            raise self._unquotable[0]
        return self._json.matcher(" | ".join(options), [*rules, *self._rules])

    def _orders(self, lead: str | None) -> list[tuple[str, str]]:
        """For each order of a call's keys: how `lead` is written, and the rule for the rest."""
        return [*zip(self._syntax.in_each_order(lead or ""), self._calls, strict=True)]

    def _first_calls(self, or_text: bool) -> Iterator[str]:
        """The first call, with each spelling of the marker and any text before it."""
        syntax = self._syntax
        for marker, (opening, rule) in product(syntax.markers, self._orders(syntax.opening)):
            if or_text and syntax.may_follow_text:
                text = self._until(f"{ANY_TEXT} & {self._no_call()}", marker)
                yield f"{text} {self._literal(opening.partition(syntax.marker)[2])} {rule}"
            else:
                yield f"{self._literal(opening.replace(syntax.marker, marker, 1))} {rule}"

    def _no_call(self) -> str:
        """Any text in which no call begins."""
        syntax = self._syntax
        before, starts = ANY_TEXT, syntax.markers
        if not syntax.may_follow_text:
            before, starts = r"/\s*/", syntax.in_each_order(syntax.marker)
        return f"~({before} ({' | '.join(map(json.dumps, starts))}) {ANY_TEXT})"

    def _add_calls(self, signature: Signature) -> None:
        """There are none if the source has nothing for a verbatim argument to quote."""
        if tags := self._syntax.tags:
            rules = [self._tagged(variant, tags) for variant in signature.shape.variants]
        else:
            rules = [self._json.names.get(signature.shape)]
        if not any(rules):
            if isinstance(problem := self._why_impossible(signature), MaskError):
                raise signature.refusal(str(problem))
            self._unquotable.append(problem)
        head = self._literal(signature.name + self._syntax.middle)
        tail = self._literal(f', "{NAME_KEY}{signature.name}"')
        for rule in filter(None, rules):
            self._calls["name_first"].append(f"{head} {rule}")
            if self._syntax.arguments_key:
                self._calls["name_last"].append(f"{rule} {tail}")

    def _why_impossible(self, signature: Signature) -> InvalidRequest | MaskError:
        """Tagged arguments have no rule in common, so this looks for the one that is at fault."""
        if tags := self._syntax.tags:
            for variant, key, shape in signature.members():
                if variant.writes(key) and not any(self._values(shape, tags)):
                    return self._json.why_impossible(shape, child_pointer("", key), signature.name)
            return MaskError("no value satisfies it")
        return self._json.why_impossible(signature.shape, tool=signature.name)

    def _tagged(self, variant: Variant, tags: Tags) -> str | None:
        """Only the arguments that the schema names can be written."""
        members = {}
        for key in variant.keys:
            values = " | ".join(self._values(variant.member(key), tags))
            if values and key and RESERVED not in key:
                start = f"{self._literal(tags.before_key)} {json.dumps(key)}"
                members[f"{start} ({values})"] = variant.writes(key)
            elif variant.writes(key):
                return None
        unmasked = ("minProperties", "maxProperties", "propertyNames", "const", "enum")
        variant.shapes.leave_to_verdict(variant.nodes, *unmasked)
        marks = Punctuation(_NOTHING, self._literal(tags.separator), _NOTHING)
        self._rules += member_rules(name := f"arguments{len(self._rules)}", members, marks)
        return name

    def _values(self, shape: Shape, tags: Tags) -> Iterator[str]:
        if rule := self._json.names.get(_in_json(shape, tags)):
            yield f" {rule} ".join(map(self._literal, tags.around_json))
        if tags.around_string is None:
            return
        (left, right), scalars = tags.around_string, self._json.scalars
        for variant in (each for each in shape.variants if "string" in each.types):
            if variant.is_verbatim and variant.values is None:
                if marker := scalars.unquoted_quotation(variant, left, right):
                    yield f"{self._literal(left)} {marker} {self._literal(right)}"
            elif body := scalars.unquoted(variant):
                closer = right.rstrip()
                rest = self._literal(right.removeprefix(closer))
                yield f"{self._literal(left)} {self._until(body, closer)} {rest}"

    def _until(self, body: str, closer: str) -> str:
        """One terminal for a text and its first `closer`, since llguidance matches greedily."""
        start, _ = next(self._spellings.split(closer))
        text = f"(({body}) & ~({ANY_TEXT} {json.dumps(closer)} {ANY_TEXT})) {json.dumps(start)}"
        return f"{self._json.scalars.terminal(text)} {self._literal(closer.removeprefix(start))}"

    def _literal(self, text: str) -> str:
        items = []
        for stretch, control in self._spellings.split(text):
            if CALL_ID in stretch:
                parts = map(json.dumps, stretch.split(CALL_ID))
                items.append(self._json.scalars.terminal(f" /{CALL_ID_PATTERN}/ ".join(parts)))
            elif stretch:
                items.append(json.dumps(stretch))
            items += [f"<[{self._controls[control]}]>"] if control else []
        return " ".join(filter(None, items)) or _NOTHING


def _in_json(shape: Shape, tags: Tags) -> Shape:
    """The values of an argument that are written as JSON."""
    return shape.shapes.of([*shape.nodes, _NO_STRING]) if tags.around_string else shape


class _Either:
    """Follows several masks at once, until the text has ruled out all but one.

    A single grammar could not have both a call and a JSON answer that start with the same brace.
    """

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        self._live = matchers

    def allowed(self) -> bytes:
        masks = [matcher.allowed() for matcher in self._live]
        if len(masks) == 1:  # It may be a ListMask.
            return masks[0]
        bits = reduce(or_, (int.from_bytes(mask, "little") for mask in masks))
        return bits.to_bytes(max(map(len, masks)), "little")

    def forced(self) -> list[int]:
        return self._live[0].forced() if len(self._live) == 1 else []

    def advance(self, token: int) -> None:
        if len(self._live) > 1:
            self._live = [each for each in self._live if allows(each.allowed(), token)]
        if not self._live:
            raise MaskError("no text matches it from here")
        for matcher in self._live:
            matcher.advance(token)

    def is_complete(self) -> bool:
        return all(matcher.is_complete() for matcher in self._live)

    def copy(self) -> Self:
        return type(self)([matcher.copy() for matcher in self._live])
