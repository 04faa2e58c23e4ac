"""The kinds of constraint, by the name of each one's field in the proto."""

from shortlist.constraints.constraint import Kind
from shortlist.constraints.kinds.choices import Choices
from shortlist.constraints.kinds.grammars import Gbnf, Kbnf, Lark, Regex
from shortlist.constraints.kinds.json_schema import JsonSchema
from shortlist.constraints.kinds.template import Template

__all__ = ["KINDS", "Choices", "Gbnf", "JsonSchema", "Kbnf", "Lark", "Regex", "Template"]

_ALL: list[type[Kind]] = [JsonSchema, Regex, Choices, Lark, Gbnf, Kbnf, Template]
KINDS = {each.kind: each for each in _ALL}
