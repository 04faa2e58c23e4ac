"""Tools through gRPC and the Python client."""

import json

import pytest
from pydantic import BaseModel, field_validator

from harness.llama_source import template
from shortlist_client import CallError, Delta, ToolCall
from tests.support.calling import NOW, OSLO, ROME, TOOLS, WEATHER, function, values, written
from tests.support.chats import load_vocabulary, renderer_on, require_source, tags_in
from tests.support.scripted import after_endings, saying, scripted_server

ASKED = {"role": "user", "content": "Is it wet in Oslo?"}
MIXED = {written(OSLO): 4, written(ROME): 2, written(OSLO, NOW): 1, "No idea.": 2}


@pytest.fixture
def generate(scripted):
    def generate(texts, prompt="Go", **options):
        scripted.model.script = saying(texts)
        defaults = {"tools": TOOLS, "seed": 1, "temperature": 1}
        return scripted.client.generate(prompt, **defaults | options)

    return generate


@pytest.mark.parametrize(
    ("choice", "value"),
    [("auto", "Hm."), ("none", "Hm."), ("required", values(OSLO)), ("clock", values(NOW))],
)
def test_tool_choice(generate, choice, value):
    texts = {"Hm.": 9, written(OSLO): 3, written(NOW): 1}
    assert generate(texts, tool_choice=choice, temperature=0).value == value


def test_the_commonest_call_wins_and_its_seed_replays_with_its_id(generate):
    answer = generate(MIXED, n=32, parallel_tool_calls=True, distinct=True, method="vote")
    assert answer.value == values(OSLO) and answer.text == "" and 0.3 < answer.agreement < 0.6
    assert {*answer.confidence} == {"/0/name", "/0/arguments/city"}
    assert {len(each.tool_calls) for each in answer.top} == {0, 1, 2}
    for each in answer.top:
        again = generate(MIXED, seed=each.seed, parallel_tool_calls=True)
        assert (again.text, again.tool_calls) == (each.text, each.tool_calls)
    later = generate(MIXED, "Again", seed=answer.seed)
    assert later.value == answer.value and later.tool_calls[0].id != answer.tool_calls[0].id


def test_by_default_the_pool_votes_on_whether_to_call_and_a_repeated_call_loses(generate):
    chat = {"Yes.": 3, "No.": 3, "Hm.": 3, written(OSLO): 2}
    assert generate(chat, n=32, method="perplexity").value == values(OSLO)
    assert [each.text[:2] for each in generate(chat, n=32, distinct=True).top][3:] == [""]
    looping = {written(OSLO, OSLO): 3, written(OSLO): 1}
    assert generate(looping, n=16, parallel_tool_calls=True).value == values(OSLO)


def test_checks_and_votes_see_the_calls_and_an_invalid_candidate_has_none(generate):
    check = "output.exists(call, call.arguments.city == 'Rome')"
    answer = generate(MIXED, n=32, checks=check)
    assert answer.value == values(ROME)
    losers = [c for c in answer.response.candidates if not c.valid]
    assert written(OSLO) in {c.text for c in losers} and not any(c.tool_calls for c in losers)
    texts = {written(NOW): 4, written(OSLO): 3, written(ROME): 3}
    assert generate(texts, n=64, answer_path="/0/name").value[0]["name"] == "weather"
    with pytest.raises(CallError, match="nmae"):
        generate(MIXED, checks="output[0].nmae == 'clock'")


def test_deltas_join_to_the_text_and_the_calls(scripted):
    script = saying({f"Let me <look>.\n{written(OSLO, NOW)}": 1, "Ends in <tool": 1})
    with scripted.stream(script, tools=TOOLS, parallel_tool_calls=True, n=8) as stream:
        deltas = [event for event in stream if isinstance(event, Delta)]
        candidates = stream.answer().response.candidates
    assert {c.text for c in candidates} == {"Let me <look>.", "Ends in <tool"}
    for candidate in candidates:
        own = [delta for delta in deltas if delta.index == candidate.index]
        assert "".join(delta.text for delta in own) == candidate.text
        for place, call in enumerate(candidate.tool_calls):
            parts = [part for delta in own for part in delta.tool_calls if part.index == place]
            for name in ("id", "name", "arguments"):
                assert "".join(getattr(part, name) for part in parts) == getattr(call, name)
            assert len(parts) > len("Oslo") or call.name == "clock"


def test_max_tokens_cuts_text_as_it_does_without_tools_and_spoils_a_call(scripted):
    script = saying({"A long story of the weather": 1, written(OSLO): 1})
    response = scripted.ask(script, tools=TOOLS, n=8, max_tokens=14)
    outcomes = {(c.text[0], c.invalid_reason[:21]) for c in response.candidates}
    assert outcomes == {("A", ""), ("<", "cut off by max_tokens")}


def test_types_and_functions_are_tools_and_a_validator_rejects(generate, scripted):
    class weather(BaseModel):
        """Gives the forecast."""

        city: str

        @field_validator("city")
        @classmethod
        def is_south(cls, city):
            assert city != "Oslo"
            return city

    def clock(zone: str = "UTC"):
        """Tells the time."""

    answer = generate({written(OSLO): 9, written(ROME): 2}, tools=[weather, clock], n=32)
    assert answer.tool_calls == [ToolCall(answer.tool_calls[0].id, "weather", weather(city="Rome"))]
    assert generate({written(NOW): 1}, tools=[weather, clock]).value == values(NOW)
    prompt = scripted.client.render_prompt("Go", tools=[weather, clock]).text
    assert (
        "weather: Gives the forecast.\n- city" in prompt
        and "clock: Tells the time.\n- zone" in prompt
    )


def test_beside_tools_a_schema_is_for_the_answer_without_a_call(generate):
    texts = {"Hm.": 9, "[1]": 1, written(NOW): 1}
    answer = generate(texts, schema=list[int], n=16, distinct=True)
    assert sorted(str(each.value) for each in answer.top) == ["[1]", str(values(NOW))]


def test_calls_results_and_examples_reach_the_model(generate, scripted):
    answer = generate({written(OSLO): 1})
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "Rain."}
    examples = [("Time?", values(NOW)[0]), ("Hi", "Hello.")]
    rendered = scripted.client.render_prompt(
        [ASKED, answer.message, result], tools=TOOLS, examples=examples
    )
    assert f"Time?{written(NOW)}" in rendered.text and "HiHello." in rendered.text
    assert f"Oslo?{written(OSLO)}<tool_response>\nRain.\n</tool_response>" in rendered.text
    assert "weather" not in scripted.client.render_prompt("Go", tools=TOOLS, describe=False).text


def calling(arguments="{}", name="clock"):
    return {"role": "assistant", "tool_calls": [{"id": "1", "name": name, "arguments": arguments}]}


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("tool_choice", {"tool_choice": "other"}),
        ("tool_choice", {"tools": [], "tool_choice": "required"}),
        ("tools[0]", {"tools": [{"name": "f", "parametres": {"type": "object"}}]}),
        ("tools[0]", {"tools": [{"type": "web_search"}]}),
        ("constraint", {"regex": "a"}),
        ("constraint.tools", {"raw": True}),
        ("constraint.tools.tools", {"tools": [WEATHER, WEATHER]}),
        ("constraint.tools.tools[0].name", {"tools": [{"name": 'a"<b>'}]}),
        ("constraint.tools.answer_schema", {"schema": {"type": 3}}),
        ("examples[0].output", {"examples": [("Hi", values(("weather", {"city": 1})))]}),
        ("chat.messages[1].tool_call_id", {"prompt": [ASKED, {"role": "tool", "content": "x"}]}),
        ("chat.messages[0].tool_calls", {"prompt": [calling() | ASKED]}),
        ("chat.messages[1].tool_calls[0].name", {"prompt": [ASKED, calling(name="<s>")]}),
    ],
)
def test_a_fault_is_refused_by_name(generate, field, options):
    with pytest.raises(CallError) as refusal:
        generate(MIXED, **options)
    assert (refusal.value.code.name, refusal.value.field) == ("INVALID_ARGUMENT", field)


@pytest.mark.parametrize(
    "arguments",
    ['{"city": "Ly', "[]", '{"a": NaN}', '{"a": "\\ud800"}', '{"a": ' * 200 + "1" + "}" * 200],
)
def test_a_conversation_goes_on_after_a_call_with_broken_arguments(scripted, generate, arguments):
    error = {"role": "tool", "tool_call_id": "1", "content": "Those arguments are not valid."}
    chat = [ASKED, calling(arguments), error]
    assert generate({written(OSLO): 1}, chat).value == values(OSLO)
    shown = written(("clock", {"invalid_arguments": arguments}))
    assert shown in scripted.client.render_prompt(chat, tools=TOOLS).text


@pytest.mark.parametrize("arguments", ["null", "", " "])
def test_an_earlier_call_may_have_had_no_arguments(scripted, arguments):
    prompt = scripted.client.render_prompt([ASKED, calling(arguments)], tools=TOOLS, describe=False)
    assert written(NOW) in prompt.text


@pytest.mark.parametrize("reasoning", [False, 2])
@pytest.mark.parametrize(
    "name", ["unsloth-mistral-Devstral-Small-2507", "google-gemma-4-31B-it", "openai-gpt-oss-120b"]
)
def test_a_notation_of_control_tokens_is_written_with_them(name, reasoning, tmp_path):
    require_source()
    tags = tags_in(template(name))
    weights = load_vocabulary(
        tmp_path / "v.gguf", tags, all_controls=True, space_prefix="mistral" in name
    )
    vocabulary = weights.vocabulary
    syntax = renderer_on(name, vocabulary).tool_format.syntax
    place = {"type": "string", "x-verbatim": True, "pattern": "^Oslo$"}
    tool = function("weather", required=["city", "unit"], city=place, unit={"const": "C"})
    with scripted_server(template=template(name), vocabulary=vocabulary, cells=8192) as scripted:
        first = syntax.marker if syntax.marker in tags else " "
        script = after_endings(vocabulary, {"": {first: 0.9, "": 0.09, "H": 0.001}})
        options = {"tools": [tool], "token_logprobs": True, "temperature": 0, "max_tokens": 99}
        (best,) = scripted.ask(script, [ASKED], reasoning=reasoning, **options).candidates
        call = json.dumps({"name": "weather", "arguments": {"city": "Oslo", "unit": "C"}})
        ranked = scripted.client.rank([ASKED], [call, "Hm."], reasoning=reasoning, **options)
    supplied, plain = ranked.response.candidates
    assert plain.valid and plain.text == "Hm." and not plain.tool_calls
    assert supplied.tool_calls[0].arguments == best.tool_calls[0].arguments
    assert [t.id for t in supplied.tokens if t.name] == [t.id for t in best.tokens if t.name]
    assert best.valid, (best.text, best.invalid_reason)
    assert [json.loads(call.arguments) for call in best.tool_calls] == [
        {"city": "Oslo", "unit": "C"}
    ]
    spelled = b"".join(token.piece for token in best.tokens).decode()
    assert spelled == syntax.written([("weather", {"city": "Oslo", "unit": "C"})])
    controls = {token for tag, token in vocabulary.controls.items() if tag in spelled}
    added = {token for tag, token in vocabulary.added.items() if tag in spelled}
    assert set() < controls | added <= {token.id for token in best.tokens}


def test_tools_that_a_template_fails_on_are_described_plainly():
    require_source()
    odd = function("weather", days={"type": "integer", "enum": [1, 2], "default": 1})
    with scripted_server(template=template("openai-gpt-oss-120b")) as scripted:
        usual, plain = (scripted.client.render_prompt("Go", tools=[t]).text for t in (WEATHER, odd))
    assert "namespace functions" in usual and "- days (one of 1, 2, optional)" in plain


def test_a_real_model_calls_validly_and_quotes_its_arguments(client):
    city = {"type": "string", "x-verbatim": True}
    tools = [function("weather", "Gives the forecast.", ["city"], city=city), TOOLS[1]]
    answer = client.generate([ASKED], tools=tools, tool_choice="weather", n=4, seed=1)
    assert answer.value == values(OSLO) and answer.spans == {"/0/arguments/city": [(13, 17)]}
    again = client.generate([ASKED], tools=tools, tool_choice="weather", seed=answer.seed)
    assert again.tool_calls == answer.tool_calls
    ranked = client.rank([ASKED], [json.dumps(answer.value)], tools=tools, tool_choice="weather")
    assert ranked.value == answer.value and ranked.spans == answer.spans
    assert ranked.candidate.scores.logprob == answer.candidate.scores.logprob


def test_rank_takes_calls_as_json_and_scores_them_as_if_sampled(scripted, generate):
    sampled = generate(MIXED, n=32, parallel_tool_calls=True, distinct=True, method="logprob")
    texts = [json.dumps(each.value) if each.tool_calls else each.text for each in sampled.top]
    wrong = [json.dumps(values(("weather", {"city": 1}))[0]), json.dumps(values(("fly", {})))]
    options = {"tools": TOOLS, "parallel_tool_calls": True, "method": "logprob"}
    ranked = scripted.client.rank("Go", [*texts, *wrong], **options)
    assert len(texts) == len(MIXED)
    for own, again in zip(sampled.top, ranked.top, strict=True):
        assert again.value == own.value
        assert again.candidate.scores.logprob == own.candidate.scores.logprob
    assert len({call.id for each in ranked.top for call in each.tool_calls}) == 4
    *_, bad_argument, bad_name = ranked.response.candidates
    assert "the arguments of weather" in bad_argument.invalid_reason
    assert "not one of the tools" in bad_name.invalid_reason


@pytest.mark.parametrize(
    "call",
    [
        {"name": "a b", "arguments": {}},
        {"name": "clock", "arguments": 1},
        *values(("weather", {"city": "\ud800"})),
    ],
)
def test_rank_refuses_a_call_that_no_notation_can_write(scripted, call):
    with pytest.raises(CallError) as refusal:
        scripted.client.rank("Go", ["Hm.", json.dumps(call)], tools=TOOLS)
    assert refusal.value.field == "texts[1]"
