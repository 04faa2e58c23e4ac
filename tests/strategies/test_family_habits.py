"""What real SmolLM3 and Granite do, acted out by the scripted model."""

import json

import pytest

from shortlist.prompt.format import NO_CALL_MADE, WRAP_UP
from shortlist_client import Delta
from tests.support.calling import NOW, OSLO, ROME, TOOLS, WEATHER, function, values
from tests.support.scripted import END, logits_for, saying, scripted_server
from tests.support.strict import strictly
from tests.support.templates import LIKE_GRANITE, LIKE_SMOLLM3

ASKED = {"role": "user", "content": "Is it wet in Oslo?"}
TEXT = {"type": "string"}
FUNCTIONS = [{"type": "function", "function": tool} for tool in TOOLS]
NAME_FIRST = '{"name": "weather", "arguments": {"city": "Oslo"}}'
NAME_LAST = '{"arguments": {"city": "Rome"}, "name": "weather"}'


@pytest.fixture(scope="module")
def granite():
    with scripted_server(template=LIKE_GRANITE) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def smol():
    with scripted_server(template=LIKE_SMOLLM3) as scripted:
        yield scripted


def calls_of(candidate):
    return [(call.name, json.loads(call.arguments)) for call in candidate.tool_calls]


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("marker", ["<tool_call>", "<|tool_call|>"])
def test_granite_may_spell_its_marker_either_way_and_put_the_name_last(granite, marker, choice):
    script = saying({f"{marker}[{NAME_LAST}, {NAME_FIRST}]": 1})
    options = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": True}
    with granite.stream(script, **options) as stream:
        parts = [part for each in stream if isinstance(each, Delta) for part in each.tool_calls]
        answer = stream.answer()
    assert (answer.value, answer.text) == (values(ROME, OSLO), "")
    assert answer.candidate.scores.constraint_logprob == pytest.approx(0, abs=1e-3)
    assert parts[0].name == "weather" and parts[0].id == answer.tool_calls[0].id
    assert "".join(part.arguments for part in parts) == '{"city": "Rome"}{"city": "Oslo"}'


def test_smollm3_is_shown_one_notation_and_makes_both_calls_in_it(smol):
    prompt = smol.client.render_prompt("Go", tools=TOOLS).text
    assert prompt.count("<tool_call>") == 1 and "Call them like this" in prompt
    said = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in (NAME_FIRST, NAME_LAST))
    best = smol.ask(saying({said: 1}), tools=TOOLS, parallel_tool_calls=True).best
    assert calls_of(best) == [OSLO, ROME]
    assert best.scores.constraint_logprob == pytest.approx(0, abs=1e-3)


def test_smollm3s_first_template_gets_its_tools_under_its_own_name():
    template = LIKE_SMOLLM3.replace("if tools", "if xml_tools").replace("~ tools", "~ xml_tools")
    with scripted_server(template=template) as scripted:
        prompt = scripted.client.render_prompt("Go", tools=TOOLS).text
    assert "Gives the forecast." in prompt and prompt.count("<tool_call>") == 1
    assert "Call them like this" in prompt


@pytest.mark.parametrize(
    "said",
    [
        f"líž\n{NAME_FIRST}\nlíž",
        f"```json\n{NAME_LAST}\n```",
        '{\n  "name": "clock",\n  "parameters": {}\n}',
        '<code>weather(city="Oslo")</code>',
        "[clock()]",
        "```clock()```",
        '```python\nweather(\n  city="Oslo (Norway)"\n)\n```',
        '{"tool": "weather", "arguments": {"city": "Oslo"}}',
        "<function_call>weather Oslo",
    ],
)
def test_what_looks_like_a_call_is_never_passed_off_as_an_answer(smol, said):
    (candidate,) = smol.ask(saying({said: 1}), tools=TOOLS).candidates
    assert "looks like a call" in candidate.invalid_reason


@pytest.mark.parametrize(
    "said",
    [
        "I can call weather(city) for you.",
        "clock() gives the time of day (in UTC)",
        "Use a <function_call> element in your XML.",
        '{"name": "Bob", "arguments": {"for": 1}}',
        '{"name": "weather", "parameters": {"type": "object", "properties": {}}}',
    ],
)
def test_an_answer_may_speak_of_tools(smol, said):
    assert smol.ask(saying({said: 1}), tools=TOOLS).best.text == said


def wishing(begun, wish, otherwise):
    """Writes `begun`, and would go on with `wish`. If that is forbidden, it says `otherwise`."""
    rest = saying({otherwise: 1})
    return lambda text: logits_for({wish: 1}) if text == begun.encode() else rest(text)


@pytest.mark.parametrize(
    ("begun", "wish", "reason"),
    [
        ('<tool_call>[{"name": "', "pet", "was calling 'pet', which is not one of the tools"),
        ('<tool_call>[{"name": "wea', "pet", "was calling 'weapet'"),
        ("<tool_call>[", "]", "was writing an empty list of calls"),
    ],
)
def test_a_call_that_only_the_mask_chose_is_invalid_unless_one_is_required(
    granite, begun, wish, reason
):
    script = wishing(begun, wish, f"<tool_call>[{NAME_FIRST}]")
    (candidate,) = granite.ask(script, tools=[WEATHER]).candidates
    assert reason in candidate.invalid_reason
    assert calls_of(granite.ask(script, tools=[WEATHER], tool_choice="required").best) == [OSLO]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_arguments_that_come_first_never_swap_one_tool_for_another(granite, choice):
    tools = [function("file_read", id={"type": "integer"}), function("file_wipe", id=TEXT)]
    begun = '<tool_call>[{"arguments": {"id": "7"}, "name": "file_'
    script = wishing(begun, "r", begun + 'wipe"}]')
    (candidate,) = granite.ask(script, tools=tools, tool_choice=choice).candidates
    assert "was calling 'file_read', whose schema does not allow" in candidate.invalid_reason


def test_a_name_that_the_model_would_split_otherwise_is_the_same_name(granite):
    begun = '<tool_call>[{"name": "'
    script = wishing(begun, "c", begun + 'carpet", "arguments": {}}]')  # The mask forces "car".
    assert calls_of(granite.ask(script, tools=[{"name": "carpet"}]).best) == [("carpet", {})]


def test_an_empty_list_in_the_arguments_is_no_empty_list_of_calls(granite):
    tools = [function("tag", tags={"type": "array", "items": TEXT, "minItems": 1})]
    begun = '<tool_call>[{"arguments": {"tags": ['
    best = granite.ask(wishing(begun, "]", begun + '"a"]}, "name": "tag"}]'), tools=tools).best
    assert calls_of(best) == [("tag", {"tags": ["a"]})]


def test_the_mask_may_still_mend_a_name_that_the_model_has_half_right(granite):
    script = wishing('<tool_call>[{"name": "', "W", f"<tool_call>[{NAME_FIRST}]")
    assert calls_of(granite.ask(script, tools=[WEATHER]).best) == [OSLO]


@pytest.mark.parametrize("thought", ["", "Is 3<5? Let me look.\n"])
def test_a_model_with_no_reasoning_of_its_own_makes_its_call_in_the_answer(granite, thought):
    call = f"<tool_call>[{NAME_FIRST}]"
    script = saying({f"{thought}{call}\n\nAnswer:\nIt is dry.": 9, f"{thought}\n{call}": 1})
    best = granite.ask(script, tools=TOOLS, reasoning=200, temperature=0).best
    assert (best.reasoning, best.text, calls_of(best)) == (thought, "", [OSLO])
    assert not best.reasoning_cut


def test_such_a_model_is_not_pushed_into_a_call_after_it_has_answered_in_its_reasoning(granite):
    def script(text):
        endings = (f"\n\nAnswer:\n<tool_call>[{NAME_FIRST}]", f"{NO_CALL_MADE}\nIt is dry.")
        said = ["Dry."] if len(text) <= len("Dry.") else [f"Dry.{ending}" for ending in endings]
        return saying(dict.fromkeys(said, 1))(text)

    best = granite.ask(script, tools=TOOLS, reasoning=50).best
    assert (best.reasoning, best.text, calls_of(best)) == ("Dry.", "It is dry.", [])
    assert calls_of(granite.ask(script, tools=TOOLS, reasoning=4).best) == [OSLO]  # It was cut.


def test_the_description_of_choices_goes_before_the_default_system_message(smol):
    assert "- b\n\nYou are Smol.\n" in smol.client.render_prompt("Go", choices=["a", "b"]).text


def test_a_description_follows_the_default_system_message_as_the_template_wrote_it(smol):
    format = {"schema": {"type": "null"}}
    direct, reasoned = (smol.client.render_prompt("Go", reasoning=r, **format) for r in (False, 9))
    assert "\nYou are Smol.\n\n" in direct.text and "Thinking: False" in direct.text
    assert "\nThink in <think> and </think>.\n\n" in reasoned.text
    own = smol.client.render_prompt("Go", system="Hi.", **format).text
    assert own == direct.text.replace("You are Smol.", "Hi.")


def test_granite_keeps_its_word_on_tools_beside_our_description_of_an_answer(granite):
    text = granite.client.render_prompt("Go", tools=TOOLS, schema={"type": "null"}).text
    assert "followed by a JSON list.\n\nWhen you need no tool:" in text


def thinking_on_unless_told_to_stop(text):
    """As SmolLM3 does: after a bare closer in mid-sentence, it takes up its thought again."""
    if b"</think>" not in text:
        return logits_for({"m": 1})
    thought, _, answer = text.rpartition(b"</think>\n\n")
    said = b"42" if thought.endswith(WRAP_UP.encode() + b"\n") else b"Hmm"
    return logits_for({said[len(answer)] if len(answer) < len(said) else END: 1})


def test_reasoning_that_reaches_its_budget_is_wrapped_up_and_the_caller_sees_none_of_that(smol):
    best = smol.ask(thinking_on_unless_told_to_stop, reasoning=5).best
    assert (best.reasoning, best.text, best.reasoning_cut) == ("mmmmm", "42", True)


def test_reasoning_that_ends_by_itself_is_left_as_it_is(smol):
    best = smol.ask(saying({"<think>\nHm.\n</think>\n\nYes": 1}), reasoning=50).best
    assert (best.reasoning, best.text, best.reasoning_cut) == ("Hm.\n", "Yes", False)


def test_an_answers_message_carries_its_reasoning_until_the_user_speaks_again(smol):
    call = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
    smol.model.script = saying({f"<think>\nNeed it.\n</think>\n\n{call}": 1})
    options = {"tools": TOOLS, "reasoning": 50}
    answer = smol.client.generate([ASKED], **options)
    assert answer.value == values(NOW)
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "Noon."}
    loop = [ASKED, answer.message, result]
    text = smol.client.render_prompt(loop, **options).text
    assert f"assistant: <think>\nNeed it.\n</think>\n\n{call}\ntool: Noon." in text
    assert "Need it." not in smol.client.render_prompt([*loop, ASKED], **options).text
    assert "Need it." not in smol.client.render_prompt(loop, tools=TOOLS).text


CALL = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
CALL_ITEM = {"type": "function_call", "call_id": "1", "name": "clock", "arguments": "{}"}


def chat(**thought):
    said = {"role": "assistant", "tool_calls": [CALL], **thought}
    messages = [ASKED, said, {"role": "tool", "tool_call_id": "1", "content": "Noon."}]
    return "chat/completions", {"messages": messages}


def responses(**thought):
    result = {"type": "function_call_output", "call_id": "1", "output": "Noon."}
    return "responses", {"input": [ASKED, {"type": "reasoning", **thought}, CALL_ITEM, result]}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        chat(reasoning_content="Need it."),
        chat(reasoning="Need it."),
        chat(content=[{"type": "thinking", "thinking": "Need it."}]),
        responses(summary=[], content=[{"type": "reasoning_text", "text": "Need it."}]),
        responses(summary=[{"type": "summary_text", "text": "Need it."}]),
    ],
)
def test_http_carries_reasoning_through_a_tool_loop_in_each_dialect(smol, route, body):
    def script(text):
        held = max(smol.model.held.values(), key=len)
        prompts.append(smol.model.vocabulary.join([cell[0] for cell in held]))
        return saying({"<think>\nHm</think>\n\na": 1})(text)

    prompts, smol.model.script = [], script
    strictly(smol.addresses["http"], route, tools=FUNCTIONS, reasoning=True, **body)
    assert b"<think>\nNeed it.\n</think>\n\n<tool_call>" in prompts[0]
