"""The mask, the reader and the verdict of tools, in every notation."""

import json
import random
from dataclasses import replace

import pytest

from harness.llama_source import template_names
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.errors import InvalidRequest
from shortlist.types.tools import PLAIN_SYNTAX, Tool, ToolFormat
from tests.support.calling import NOW, OSLO, ROME, TOOLS, function, values, written
from tests.support.chats import renderer_for, require_source
from tests.support.matching import Compiled

QWEN, GEMMA, LLAMA = "Qwen3.5-4B", "google-gemma-4-31B-it", "meta-llama-Llama-3.2-3B-Instruct"
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
FAMILIES = [None, QWEN, GEMMA, LLAMA, "LFM2.5-Instruct", "openai-gpt-oss-120b", "GLM-4.7-Flash"]
SOURCE = 'Book "Chez Léon" for C:\\two'
EVERYTHING = function(
    "book.table",
    required=["place", "size"],
    place={"type": "string", "x-verbatim": True},
    size={"type": "integer", "minimum": 1, "maximum": 9},
    note={"type": ["string", "null"], "maxLength": 6},
    seat={"enum": ["in", "inside", 4]},
    **{"dc:title=1": {"type": "boolean"}, "": {"type": "null"}},
    code={"type": "string", "pattern": "^[A-Z]{2}$"},
    more={"type": "array", "maxItems": 2, "items": {"properties": {"a": {"type": "string"}}}},
)


def format_of(family):
    require_source()
    return renderer_for(family).tool_format if family else ToolFormat()


def tools_of(functions=TOOLS, family=None, **options):
    tools = (Tool(f["name"], "", json.dumps(f.get("parameters", {}))) for f in functions)
    return ToolCalls(Tools(tuple(tools), **options), format_of(family))


def streamed(tools, text, chance):
    """What a reader gives out, when it gets the text in pieces."""
    reader, prose, calls = tools.reader(tools.outline().argument_types), "", []
    cuts = sorted(chance.sample(range(len(text)), len(text) // 2))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        more, deltas = reader.feed(text[start:end], last=end is None)
        prose += more
        for delta in deltas:
            calls += [[delta.name, ""]] * bool(delta.name)
            calls[delta.index][1] += delta.arguments
    return prose, calls


def test_all_that_a_mask_allows_is_valid_and_streams_to_the_same():
    chance = random.Random(0)
    for family in {format_of(name).syntax: name for name in [None, *template_names()]}.values():
        tools = tools_of([EVERYTHING, {"name": "book"}], family, required=True, parallel=True)
        compiled = Compiled(tools, SOURCE)
        for text in (compiled.write(chance) for _ in range(4)):
            answer = compiled.verify(text)
            assert not isinstance(answer, str), (family, text, answer)
            calls = [[call.name, call.arguments] for call in answer.tool_calls]
            assert calls and streamed(tools, text, chance) == ("", calls), (family, text)
            for leaf in answer.leaves:
                spelled = text[leaf.start : leaf.end]
                assert spelled == leaf.value or json.loads(spelled) == leaf.value


@pytest.mark.parametrize("family", FAMILIES)
def test_each_keyword_binds_in_each_notation(family):
    tools = tools_of([EVERYTHING], family, required=True)
    compiled, sound = Compiled(tools, SOURCE), {"place": '"Chez Léon" for C:\\two', "size": 2}

    def text(name="book.table", **changes):
        return tools.format.syntax.written([(name, sound | changes)])

    for changes in ({}, {"note": None, "seat": 4}, {"seat": "in"}, {"more": [{"a": '}]"\\'}]}):
        assert compiled.accepts(text(**changes))
        assert compiled.verify(text(**changes)).value == values(("book.table", sound | changes))
    assert compiled.accepts(text(note="a'\n\"<", code="AB"))
    assert compiled.verify(text()).leaves[1].spans == ((5, len(SOURCE)),)
    wrong = [{"place": "Chez Leo"}, {"size": 10}, {"note": "a" * 7}, {"seat": "ins"}, {"code": "A"}]
    for changes in [*wrong, {"name": "book"}]:
        assert not compiled.accepts(text(**changes))
    assert not compiled.accepts(text()[:-1]) and not compiled.accepts("Hello")
    assert not compiled.can_write(text(other=1))


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_call_being_required_text_will_do(family):
    tools, chance = tools_of(family=family), random.Random(1)
    compiled, syntax = Compiled(tools), tools.format.syntax
    call, prose = syntax.written([OSLO]), '{"a" <b> [c] \n'
    assert compiled.accepts(call) and compiled.accepts(text := syntax.text_lead + prose)
    assert (compiled.verify(text).value, compiled.verify(text).prose) == ([], prose)
    assert streamed(tools, text, chance) == (prose, [])
    assert not compiled.can_write(syntax.written([("other", {})])) and not compiled.accepts(" ")
    if syntax.may_follow_text:
        assert compiled.accepts(prose + call)
        assert streamed(tools, prose + call, chance) == (
            prose.strip(),
            [["weather", '{"city": "Oslo"}']],
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_without_a_call_is_held_to_its_own_schema(family):
    schema = function("", required=["name"], name={"type": "string"})["parameters"]
    tools = tools_of(family=family, answer_schema=json.dumps(schema))
    compiled, syntax = Compiled(tools), tools.format.syntax
    assert compiled.accepts(syntax.written([OSLO])) and not compiled.accepts("Hello")
    assert compiled.accepts(text := syntax.text_lead + '{"name": "weather"}')
    assert compiled.verify(text).value == {"name": "weather"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_that_is_cut_anywhere_past_its_marker_is_not_taken_for_text(family):
    tools = tools_of(family=family)
    text, marker = tools.format.syntax.written([OSLO]), tools.format.syntax.marker
    ends = range(text.index(marker) + len(marker), len(text))
    assert [text[:end] for end in ends if tools.may_be_cut(text[:end])] == []


def test_a_notation_with_tags_warns_of_arguments_that_it_cannot_write():
    free = [{"name": "f", "parameters": {"additionalProperties": True}}, *TOOLS]
    assert [w[:2] for w in tools_of(free, QWEN).outline().warnings] == ["f:"]
    assert tools_of(free).outline().warnings == ()


def test_a_model_with_no_notation_cannot_make_up_a_result():
    assert not Compiled(tools_of()).can_write("<tool_response>Rain</tool_response>")


@pytest.mark.parametrize("family", [None, LLAMA, "Qwen-Qwen3-0.6B", NEMO])
def test_a_calls_name_may_follow_its_arguments_and_must_still_fit_them(family):
    tools = tools_of(family=family)
    compiled, syntax = Compiled(tools), tools.syntax

    def text(name):
        keys = f'{{"city": "Oslo"}}, "name": "{name}"'
        return (syntax.in_each_order(syntax.opening)[1] + keys + syntax.closing).replace("\0", "0")

    assert compiled.accepts(text("weather")) and not compiled.accepts(text("clock"))
    assert compiled.verify(text("weather")).value == values(OSLO)
    assert not tools.may_be_cut(text("weather")[:-16])


def test_with_no_marker_a_json_answer_may_start_as_such_a_call_does():
    schema = function("", required=["parameters"], parameters={"type": "object"})["parameters"]
    compiled = Compiled(tools_of(family=LLAMA, answer_schema=json.dumps(schema)))
    assert compiled.accepts('{"parameters": {}}')
    assert compiled.verify('{"parameters": {}}').value == {"parameters": {}}


@pytest.mark.parametrize("count", [64, 256])
def test_many_wide_tools_leave_no_dead_end(count):
    wide = [
        function(f"f{n}", **{f"k{n}_{k}": {"type": "integer"} for k in range(30)})
        for n in range(count)
    ]
    compiled = Compiled(tools_of(wide, required=True))
    assert compiled.accepts(written(("f9", {"k9_3": 1})))
    last = '<tool_call>[{"arguments": {"k9_3": 1}, "name": "f9"}]</tool_call>'
    assert compiled.can_write(last) == (count == 64)


def test_several_calls_need_parallel():
    text = written(OSLO, NOW, ROME)
    assert Compiled(tools_of(parallel=True)).accepts(text)
    assert not Compiled(tools_of()).accepts(text)


def test_a_tool_with_no_parameters_takes_none():
    for parameters in ({}, {"type": "object", "properties": {}, "required": []}):
        compiled = Compiled(tools_of([{"name": "clock", "parameters": parameters}]))
        assert compiled.accepts(written(NOW)) and not compiled.accepts(written(("clock", {"a": 1})))


@pytest.mark.parametrize(
    ("parameters", "takes_keys"),
    [
        ({"properties": {}, "$defs": {"Unused": {}}}, False),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {}}}}, False),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"type": "object"}}}, True),
        ({"properties": {}, "additionalProperties": True}, True),
    ],
)
def test_empty_properties_allow_no_argument(parameters, takes_keys):
    compiled = Compiled(tools_of([{"name": "clock", "parameters": parameters}]))
    assert compiled.accepts(written(NOW))
    assert compiled.can_write(written(("clock", {"a": 1}))) == takes_keys


def test_each_tool_has_its_own_references_and_what_is_unmasked_is_verified():
    def tool(name, definition):
        own = function(name, a={"$ref": "#/$defs/A"})
        return own | {"parameters": own["parameters"] | {"$defs": {"A": definition}}}

    unique = {"type": "array", "uniqueItems": True}
    compiled = Compiled(tools_of([tool("f", {"type": "integer"}), tool("g", unique)]))
    assert compiled.accepts(written(("f", {"a": 1}))) and not compiled.accepts(
        written(("g", {"a": 1}))
    )
    assert compiled.mask.checked_afterwards == ("/tools/1/parameters/$defs/A/uniqueItems",)
    assert "of g: uniqueItems fails at /a" in compiled.verify(written(("g", {"a": [1, 1]})))


@pytest.mark.parametrize("family", [None, QWEN, GEMMA])
def test_a_tool_that_has_nothing_to_quote_is_out_of_reach_and_the_rest_are_not(family):
    digits = {"type": "string", "x-verbatim": True, "pattern": "^[0-9]+$"}
    order = function("order", required=["id"], id=digits)
    assert Compiled(tools_of([order, *TOOLS], required=True), "No number").accepts(written(NOW))
    with pytest.raises(InvalidRequest, match=r"source: .* /id of order .* pattern \^\[0-9\]"):
        Compiled(tools_of([order], family, required=True), "No number")


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ("{", "is not JSON"),
        ('{"type": "string"}', "must allow an object"),
        ('{"properties": {"a": {"type": 3}}}', "is not a valid schema"),
        ('{"properties": {"a": false}, "required": ["a"]}', "no value satisfies it"),
    ],
)
@pytest.mark.parametrize("family", [None, QWEN])
def test_a_fault_in_parameters_names_its_tool(family, parameters, problem):
    tools = tools_of(family=family)
    with pytest.raises(InvalidRequest, match=problem) as refusal:
        Compiled(replace(tools, offered=Tools((tools.offered.tools[0], Tool("f", "", parameters)))))
    assert refusal.value.field == "constraint.tools.tools[1].parameters"


def test_only_what_a_template_does_not_say_is_described():
    assert tools_of(family=QWEN).outline().description == ""
    plain = tools_of().outline().description
    assert "weather\n- city (string)\n- days (integer, optional)\nclock\n" in plain
    assert PLAIN_SYNTAX.opening in plain
    unlisted = tools_of(family="deepseek-ai-DeepSeek-V3.1").outline().description
    assert "- city (string)" in unlisted and PLAIN_SYNTAX.opening not in unlisted
