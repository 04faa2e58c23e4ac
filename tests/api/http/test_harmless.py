"""What is harmless is ignored. Only what would make the answer wrong is refused."""

import json

import pytest

from tests.support.calling import OSLO, WEATHER, function, written
from tests.support.scripted import babbling, endless, saying

CHAT, TEXT, RESPONSES = "chat/completions", "completions", "responses"
USER = {"role": "user", "content": "Go"}
FUNCTION = {"type": "function", **WEATHER}
MARKER_TOKENS = 10
"""The room that the scripted model needs to close its reasoning."""

VLLM = {
    **{"use_beam_search": False, "length_penalty": 1.0, "stop_token_ids": [], "min_tokens": 0},
    **{"include_stop_str_in_output": False, "ignore_eos": False, "skip_special_tokens": True},
    **{"spaces_between_special_tokens": True, "truncate_prompt_tokens": -1, "bad_words": []},
    **{"truncation_side": "left", "include_reasoning": True, "watermarking": False, "echo": False},
    **{"priority": 3, "request_id": "r", "session_id": "s", "stream_interval": 2, "top_k": -1},
    **{"return_tokens_as_token_ids": False, "return_token_ids": False, "mm_payload": "tensors"},
    **{"return_weight_versions": False, "routed_experts_prompt_start": 0, "vllm_xargs": {}},
    **{"return_token_offsets": False, "return_prompt_text": False, "return_mm_kwargs": True},
    **{"media_io_kwargs": {"video": {}}, "mm_processor_kwargs": {"a": 1}, "min_p": 0.0},
    **{"kv_transfer_params": {"a": 1}, "ec_transfer_params": {"a": 1}, "repetition_penalty": 1.0},
    **{"enable_response_messages": False, "thinking_token_budget": -1, "structured_outputs": {}},
}
LLAMA_SERVER = {
    **{"verbose": False, "timings_per_token": True, "cache_prompt": True, "return_tokens": False},
    **{"return_progress": True, "sse_ping_interval": 30, "n_indent": 0, "n_keep": 0, "n_cmpl": 1},
    **{"n_discard": 0, "n_cache_reuse": 0, "t_max_predict_ms": -1, "response_fields": []},
    **{"top_n_sigma": -1.0, "xtc_probability": 0.0, "xtc_threshold": 0.1, "typical_p": 1.0},
    **{"dynatemp_range": 0.0, "dynatemp_exponent": 1.0, "repeat_last_n": 64, "dry_base": 1.75},
    **{"dry_multiplier": 0.0, "dry_allowed_length": 2, "dry_penalty_last_n": -1, "mirostat": 0},
    **{"dry_sequence_breakers": ["\n"], "mirostat_tau": 5.0, "mirostat_eta": 0.1, "n_probs": 0},
    **{"adaptive_target": -1.0, "adaptive_decay": 0.9, "min_keep": 0, "backend_sampling": False},
    **{"post_sampling_probs": False, "speculative.n_max": 16, "lora": [], "grammar": ""},
    **{"grammar_lazy": False, "grammar_triggers": [], "preserved_tokens": [], "chat_format": 0},
    **{"reasoning_format": "auto", "generation_prompt": "", "parse_tool_calls": True},
    **{"reasoning_control": False, "reasoning_budget_tokens": -1, "logit_bias": [], "id_slot": -1},
    **{"reasoning_budget_start_tag": "<t>", "reasoning_budget_end_tags": ["</t>"], "stop": []},
    **{"reasoning_budget_message": "", "samplers": ["top_k"], "n_predict": -1, "top_k": 0},
}
"""Each server's own fields, at values that ask for nothing that we lack."""


def outcome(post, route, **body):
    """Its scores tell what was read and written, and its warnings what was ignored."""
    prompt = {"prompt": "Go"} if route == TEXT else {}
    about = post(route, babbling(ending=1e-3), max_tokens=24, **prompt, **body).shortlist
    return about["candidates"], about["usage"]["completion_tokens"], about["warnings"]


@pytest.mark.parametrize("route", [CHAT, TEXT, RESPONSES])
@pytest.mark.parametrize(
    "body",
    [
        {"verbosity": "low"},
        {"client_metadata": {"x-codex-turn-id": "1"}},
        *({"stop": stop} for stop in ("", [""], [None], [])),
        *({"reasoning": each} for each in ({}, {"context": "all_turns"}, {"effort": "none"})),
        {"tools": [], "tool_choice": "", "response_format": {}, "stream_options": {}},
        {"guided_regex": "", "guided_choice": [], "structured_outputs": {"regex": ""}},
        pytest.param(VLLM, id="vLLM"),
        pytest.param(LLAMA_SERVER, id="llama-server"),
    ],
    ids=json.dumps,
)
def test_it_is_as_if_it_were_absent(post, route, body):
    assert outcome(post, route, **body) == outcome(post, route)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"temperature": -1}, {"temperature": 0}),
        ({"top_p": 0}, {"top_k": 1}),
        ({"guided_choice": ["a", "b", "a"]}, {"choices": ["a", "b"]}),
        ({"stop": ["", "a", "b"]}, {"stop": ["a", "b"]}),
    ],
)
def test_an_edge_value_means_what_it_does_elsewhere(post, theirs, ours):
    assert outcome(post, CHAT, **theirs) == outcome(post, CHAT, **ours) != outcome(post, CHAT)


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("tool_ids", {"tool_ids": ["search"]}),
        ("schema_version", {"schema_version": "1.0"}),
        ("messages[0].context", {"messages": [USER | {"context": "web"}]}),
        ("typical_p", {"typical_p": 0.5}),
        ("echo", {"echo": True}),
        ("truncate_prompt_tokens", {"truncate_prompt_tokens": 1}),
        ("reasoning_effort", {"reasoning_effort": "ultra"}),
        ("reasoning.effort", {"reasoning": {"effort": 50}}),
        ("stream_options.pace", {"stream_options": {"pace": 1}}),
        ("messages[0].sent_at", {"messages": [USER | {"sent_at": 1}]}),
        (
            "messages[0].content[0].lang",
            {"messages": [USER | {"content": [{"text": "Go", "lang": "en"}]}]},
        ),
    ],
)
def test_what_is_unknown_or_cannot_be_done_is_ignored_with_a_warning(post, field, body):
    *answer, (warning, *others) = outcome(post, CHAT, **body)
    assert (*answer, others) == outcome(post, CHAT)
    assert warning.startswith(f"ignored {field}: ")


@pytest.mark.parametrize(
    ("route", "field", "value"),
    [
        (CHAT, "text", {"format": {"type": "json_object"}}),
        (CHAT, "instructions", "Be brief."),
        (CHAT, "raw", True),
        (CHAT, "stop_sequences", ["a"]),
        (CHAT, "output_schema", {"type": "object"}),
        (CHAT, "max_new_tokens", 3),
        (RESPONSES, "messages", [USER]),
        (RESPONSES, "previous_input_messages", [USER]),
    ],
)
def test_what_the_answer_depends_on_is_refused(refusal, route, field, value):
    assert refusal(route, **{field: value})["param"] == field


def test_so_is_an_image_beside_a_message(refusal):
    assert refusal(CHAT, messages=[USER | {"images": ["aGk="]}])["param"] == "messages[0].images"


def test_a_function_with_no_parameters_may_have_examples(seen):
    tool = {"name": "clock", "examples": [{}], "response": {"type": "string"}}
    assert seen(CHAT, tools=[tool]) == seen(CHAT, tools=[{"name": "clock"}])


@pytest.mark.parametrize(("prompt", "max_tokens"), [(3000, 1), (10, 3900)])
@pytest.mark.parametrize("effort", ["medium", "max"])
def test_an_effort_fits_into_the_room_that_is_left(post, effort, prompt, max_tokens):
    def script(text):
        return saying({"": 1})(b"") if b"Answer:" in text else endless(text)

    messages = [USER | {"content": "a" * prompt}]
    usage = post(
        CHAT, script, messages=messages, reasoning_effort=effort, max_tokens=max_tokens
    ).usage
    room = 4096 - usage.prompt_tokens - MARKER_TOKENS
    most = max(room - min(max_tokens, 512), room // 2)
    budget = {"medium": 256, "max": 4096}[effort]
    assert usage.completion_tokens_details.reasoning_tokens == min(budget, most)


def test_an_effort_does_not_stop_a_message_from_being_continued(post):
    body = {
        "messages": [USER, {"role": "assistant", "content": "a"}],
        "continue_final_message": True,
    }
    *answer, (warning, *others) = outcome(post, CHAT, reasoning_effort="low", **body)
    assert (*answer, others) == outcome(post, CHAT, **body) and "reasoning_effort" in warning


@pytest.mark.parametrize("stream", [False, True])
def test_a_namespace_is_flattened_and_a_hosted_tool_is_left_out(post, seen, stream):
    tools = [
        {"type": "web_search"},
        FUNCTION,
        {"type": "namespace", "name": "met", "description": "The office.", "tools": [FUNCTION]},
    ]
    said = written(OSLO, ("met.weather", {"city": "Rome"}))
    reply = post(RESPONSES, saying({said: 1}), tools=tools, stream=stream)
    reply = reply[-1].response if stream else reply
    calls = [(call.namespace, call.name) for call in reply.output]
    assert calls == [(None, "weather"), ("met", "weather")]
    (warning,) = reply.shortlist["warnings"]
    assert "tools[0]" in warning and "web_search" in warning
    items = [USER, *(call.model_dump(exclude_none=True) for call in reply.output)]
    prompt, _ = seen(RESPONSES, tools=tools, input=items)
    assert said in prompt and "The office." in prompt and "web_search" not in prompt


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_a_tool_choice_of_any_requires_a_call(post, route):
    script = saying({"No.": 9, written(OSLO): 1})
    reply = post(route, script, tools=[FUNCTION], tool_choice="any")
    (call,) = reply.output if route == RESPONSES else reply.choices[0].message.tool_calls
    assert "Oslo" in str(call)


def test_a_null_keyword_in_a_tools_schema_is_not_set(seen):
    def tool(**unset):
        listed = {"type": "array", "items": {"type": "string", **unset}, **unset}
        return function("f", title=listed, nothing={"const": None})

    unset = dict.fromkeys(("description", "enum", "properties", "required"))
    assert seen(CHAT, tools=[tool(**unset)]) == seen(CHAT, tools=[tool()])
    assert "null" in seen(CHAT, tools=[tool(**unset)])[0]


def after_a_call(route, name="weather", arguments="{}"):
    call = {"name": name, "arguments": arguments}
    if route == RESPONSES:
        result = {"type": "function_call_output", "call_id": "1", "output": "Error: bad call"}
        return {"input": [USER, {"type": "function_call", "call_id": "1", **call}, result]}
    said = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    result = {"role": "tool", "tool_call_id": "1", "content": "Error: bad call"}
    return {"messages": [USER, said, result]}


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("call", "shown"),
    [
        ({"arguments": '{"city": "Ly'}, "Ly"),
        *(({"arguments": each}, '"arguments": {}') for each in ("null", "", None)),
        ({"arguments": '["Lyon"]'}, "Lyon"),
        ({"arguments": {"city": "Lyon"}}, '"arguments": {"city": "Lyon"}'),
        ({"name": "get weather!"}, "get_weather_"),
        ({"name": ""}, '"name": "_"'),
    ],
)
def test_the_conversation_goes_on_after_a_broken_call(post, seen, route, call, shown):
    body = after_a_call(route, **call) | {"tools": [FUNCTION]}
    prompt, warnings = seen(route, **body)
    assert shown in prompt.partition("Go")[2] and "Error: bad call" in prompt and not warnings
    reply = post(route, saying({written(OSLO): 1}), **body)
    (call,) = reply.output if route == RESPONSES else reply.choices[0].message.tool_calls
    assert "Oslo" in str(call)


def test_results_with_no_ids_answer_the_calls_by_name_or_in_order(seen, refusal):
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in "fg"]
    results = [{"role": "tool", "name": "g", "content": "Gee"}, {"role": "tool", "content": "Eff"}]
    messages = [USER, {"role": "assistant", "tool_calls": calls}, *results]
    prompt, _ = seen(CHAT, messages=messages)
    assert "Gee" in prompt and "Eff" in prompt
    assert refusal(CHAT, messages=[*messages, results[1]])["param"] == "messages[4].tool_call_id"
    assert (
        refusal(CHAT, messages=[*messages[:3], results[0]])["param"] == "messages[3].tool_call_id"
    )


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "a"\n  | "b"',
        '# start: here\r\nroot ::= "a" |\r\n  "b"\r\n',
        'start: "a"\n  | "b"',
        '// root ::= none\n?answer: letter\nletter: "a" | "b"',
        "%llguidance {}\nstart: /[ab]/",
    ],
)
@pytest.mark.parametrize("field", ["guided_grammar", "grammar", "structured_outputs"])
def test_a_grammar_may_be_gbnf_or_lark(post, field, grammar):
    body = {field: {"grammar": grammar} if field == "structured_outputs" else grammar}
    reply = post(CHAT, saying({"c": 9, "b": 1}), **body)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("b", "stop")


def test_a_turn_as_codex_sends_it(seen):
    def item(type, **fields):
        return {
            "type": type,
            "internal_chat_message_metadata_passthrough": {"turn_id": "1"},
            **fields,
        }

    def text(words, type="input_text"):
        return [{"type": type, "text": words}]

    shell = function("exec_command", "Runs it.", ["cmd"], cmd={"type": "string"})
    patch = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar"}}
    items = [
        item("message", role="developer", content=text("Rules.")),
        item("message", role="user", content=text("List it.")),
        item("reasoning", summary=[], content=None, encrypted_content=None),
        item(
            "message", role="assistant", phase="commentary", content=text("Looking.", "output_text")
        ),
        item("function_call", name="exec_command", arguments='{"cmd": "ls"}', call_id="1"),
        item("function_call_output", call_id="1", output="a.txt"),
        item(
            "custom_tool_call", name="apply_patch", input="+line", call_id="2", status="completed"
        ),
        item("custom_tool_call_output", call_id="2", output=text("Patched.")),
        item("agent_message", author="worker", recipient="root", content=text("Finished.")),
    ]
    prompt, warnings = seen(
        RESPONSES,
        input=items,
        tools=[{"type": "function", "strict": False, **shell}, patch, {"type": "web_search"}],
        **{"tool_choice": "auto", "parallel_tool_calls": False, "reasoning": {}, "store": False},
        **{"stream": True, "stream_options": {"reasoning_summary_delivery": "sequential_cutoff"}},
        **{"include": ["reasoning.encrypted_content"], "prompt_cache_key": "1"},
        **{"text": {"verbosity": "low"}, "client_metadata": {"x-codex-installation-id": "1"}},
    )
    said = ("Rules.", "List it.", "Looking.", '"ls"', "a.txt", "+line", "Patched.", "Finished.")
    assert sorted(said, key=prompt.index) == list(said)
    assert [warning.split(":")[0] for warning in warnings] == [
        "ignored tools[1]",
        "ignored tools[2]",
    ]
