"""Every field and literal in the request types of OpenAI's SDK, at every depth.

Each is sent to a server. It must be answered in silence, unless it is listed here as refused or
warned of. So when the SDK gains a field that the server does not know, this fails.
"""

import json
from types import NoneType, UnionType
from typing import Literal, Required, Union, get_args, get_origin
from urllib.error import HTTPError

import pytest
from openai.types import completion_create_params as completions
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from typing_extensions import get_type_hints, is_typeddict

from harness.servers import fetch
from tests.support.scripted import saying

FUNCTION = {"type": "function", "name": "x"}
USER = {"role": "user", "content": "Go"}
CALL = {"id": "x", "function": {"name": "x", "arguments": "{}"}}
EARLIER = {
    "messages": [USER, {"role": "assistant", "tool_calls": [CALL]}],
    "input": [USER, {"type": "function_call", "call_id": "x", "name": "x", "arguments": "{}"}],
}
"""What goes before the item under test, so that a result has its call."""
SAMPLES = {str: "x", int: 1, float: 0.5, bool: True, object: {}}
BY_NAME = {"parameters": {}, "schema": {"type": "object"}, "arguments": "{}"}

ROUTES = {
    "completions": (completions.CompletionCreateParamsNonStreaming, {"prompt": "Go"}),
    "chat/completions": (chat.CompletionCreateParamsNonStreaming, {"messages": [USER]}),
    "responses": (responses.ResponseCreateParamsNonStreaming, {"input": "Go"}),
}
REFUSED = {
    "completions": "logit_bias suffix",
    "chat/completions": """
        logit_bias moderation modalities=audio functions function_call tool_choice[custom]
        content[image_url] content[input_audio] content[file]
        messages[function] messages[assistant].audio messages[assistant].function_call
    """,
    "responses": """
        background conversation previous_response_id prompt moderation
        content[input_image] content[input_file] content[input_audio] content[input_video_reference]
        output[input_image] output[input_file] output[input_audio]
        input[computer_call] input[computer_call_output] input[mcp_approval_response]
        input[video_metadata_call] input[video_metadata_call_output]
        input[video_read_call] input[video_read_call_output]
        input[item_reference] input[compaction] input[compaction_trigger]
        input[configuration_update].text input[configuration_update].tools
        tool_choice[file_search] tool_choice[mcp] tool_choice[custom] tool_choice[shell]
        tool_choice[programmatic_tool_calling] tool_choice[apply_patch]
    """,
}
WARNED = {
    "completions": "",
    "chat/completions": "tools[custom] web_search_options",
    "responses": """
        tools[custom] tools[web_search] tools[web_search_preview] tools[file_search] tools[mcp]
        tools[computer] tools[computer_use_preview] tools[code_interpreter] tools[image_generation]
        tools[shell] tools[local_shell] tools[apply_patch] tools[tool_search] tools[clock]
        tools[programmatic_tool_calling] tools[video_read] allowed_callers=programmatic
        input[file_search_call] input[web_search_call] input[image_generation_call]
        input[code_interpreter_call] input[mcp_list_tools] input[mcp_approval_request]
        input[mcp_call] input[configuration_update].reasoning
    """,
}
"""Each stands for the paths that have it as whole steps. A type or a role is in brackets."""


def alternatives(kind):
    """A union's members, and a literal's values as literals of one."""
    if get_origin(kind) in (Union, UnionType):
        return [each for member in get_args(kind) for each in alternatives(member)]
    if get_origin(kind) is Literal:
        return [Literal[value] for value in get_args(kind)]
    return [] if kind is NoneType else [kind]


def sample(kind, name=""):
    """The least value of a type: an object has only the fields that it requires, and its type."""
    kind = alternatives(kind)[0]
    if name in BY_NAME:
        return BY_NAME[name]
    if get_origin(kind) is Literal:
        return get_args(kind)[0]
    if is_typeddict(kind):
        marked = get_type_hints(kind, include_extras=True)
        return {
            key: sample(hint, key)
            for key, hint in get_type_hints(kind).items()
            if get_origin(marked[key]) is Required or key == "type"
        }
    if get_origin(kind) is dict:
        return FUNCTION if name == "tools" else {"1": sample(get_args(kind)[1])}
    return [sample(get_args(kind)[0], name)] if get_origin(kind) else SAMPLES[kind]


def walk(kind, name, path, send):
    """Yields the path and the outcome of each variant. It goes on into those that are answered."""
    for each in alternatives(kind):
        if get_origin(each) not in (None, Literal, dict):
            before = EARLIER.get(path, [])
            yield from walk(get_args(each)[0], name, path, lambda v, b=before: send([*b, v]))
            continue
        value, label = sample(each, name), path
        if is_typeddict(each) and (tag := value.get("type", value.get("role"))):
            label = f"{path}[{tag}]"
        elif get_origin(each) is Literal:
            label = f"{path}={value}"
        yield label, (outcome := send(value))
        if is_typeddict(each) and outcome == "answered":
            yield from walk_fields(each, value, f"{label}.", send)


def walk_fields(kind, least, prefix, send):
    for name, hint in get_type_hints(kind).items():
        if prefix or name != "model":  # Any name will do, and the SDK lists a great many.
            yield from walk(hint, name, prefix + name, lambda v, n=name: send(least | {n: v}))


@pytest.mark.parametrize("route", ROUTES)
def test_each_field_is_answered_or_is_listed(scripted, route):
    def send(body):
        own = {"tools": [FUNCTION]} if "tool_choice" in body else {}
        url = f"http://{scripted.addresses['http']}/v1/{route}"
        try:
            said = json.loads(fetch(url, {"max_tokens": 1} | own | body))["shortlist"]["warnings"]
            said = [warning for warning in said if warning.startswith("ignored ")]
            outcome = "warned" if said else "answered"
        except HTTPError as error:
            with error:
                said, outcome = error.read(), "refused"
            assert error.code == 400, body
        assert "that this server knows" not in str(said)
        return outcome

    scripted.model.script = saying({"": 1})
    kind, least = ROUTES[route]
    outcomes = list(walk_fields(kind, least, "", send))
    for outcome, table in (("refused", REFUSED), ("warned", WARNED)):
        listed = sorted(table[route].split(), key=len, reverse=True)
        paths = (path for path, each in outcomes if each == outcome)
        found = {next((each for each in listed if f".{each}." in f".{p}."), p) for p in paths}
        assert found == set(listed)
