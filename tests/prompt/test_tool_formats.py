"""Tools, calls and results in every chat template that llama.cpp ships."""

import json
import re
from dataclasses import replace

import pytest

from harness.llama_source import template, template_names
from shortlist.prompt.escaping import _KEYWORDS
from shortlist.prompt.renderer import ChatRenderer
from shortlist.prompt.turns import as_function
from shortlist.request import Message
from shortlist.types.tools import PLAIN_SYNTAX, ToolCall
from tests.support import chats
from tests.support.chats import load_vocabulary, renderer_for, renderer_on, tags_in
from tests.support.scripted import VOCABULARY

TEMPLATES = [name for name in template_names() if "firefunction" not in name]
RENDERED_OTHERWISE = {"google-gemma-4-31B-it-interleaved"}  # llama.cpp rewrites its results.
UNKNOWN_TO_ITS_PARSER = {
    *("MiniMax-M1", "MiniMax-M2", "Mistral-Small-3.2-24B-Instruct-2506", "upstage-Solar-Open-100B")
}
END_TOKEN = re.compile(r"(<.hy_eos:opensource.>|<\|eom_id\|>|\n<\|end\|>)$")
"""The vocabulary here does not know that these are."""
ARGUMENTS = {"city": "San José", "days": 3}


@pytest.fixture(scope="module", autouse=True)
def source():
    chats.require_source()


@pytest.fixture(scope="module")
def oracle():
    with chats.oracle() as ask:
        yield ask


def functions(text="Gives the forecast."):
    kinds = {"city": "string", "days": "integer"}
    properties = {key: {"type": kind, "description": text} for key, kind in kinds.items()}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    return [as_function("get_weather", text, parameters)]


def history(*cities, result="Rain in {}.", key="city"):
    ids = [f"call{number:05}" for number in range(1, len(cities) + 1)]
    pairs = list(zip(ids, cities, strict=True))
    calls = [ToolCall(id, "get_weather", json.dumps({key: city, "days": 1})) for id, city in pairs]
    return [
        *(Message("system", "Be brief."), Message("user", "How is it there?")),
        Message("assistant", "", tool_calls=tuple(calls)),
        *(Message("tool", result.format(c), "get_weather", tool_call_id=id) for id, c in pairs),
        *(Message("assistant", "Wet."), Message("user", "And here?")),
    ]


def test_most_templates_have_a_notation_that_we_use():
    formats = [renderer_for(name).tool_format for name in TEMPLATES]
    assert sum(each.syntax != PLAIN_SYNTAX for each in formats) >= 54
    assert sum(each.lists_tools for each in formats) >= 52


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_lists_tools_only_if_its_notation_is_the_one_in_use(name):
    format = renderer_for(name).tool_format
    assert not (format.lists_tools and format.syntax is PLAIN_SYNTAX)


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen2.5-7B-Instruct", "NVIDIA-Nemotron-Nano-v2", "ibm-granite-granite-4.0"]
)
def test_the_notation_that_a_template_describes_is_the_one_that_it_renders(name):
    blind = ChatRenderer(VOCABULARY, template(name).replace("tool_calls", "unseen"), {})
    assert not blind.tool_format.renders_calls
    assert blind.tool_format.syntax == renderer_for(name).tool_format.syntax


KEEP_REASONING = ["openai-gpt-oss-120b", "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "GLM-4.7-Flash"]


@pytest.mark.parametrize("text", ["", "Looking."])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_reasoning_before_a_call_is_shown_at_most_once_and_loses_nothing(name, text):
    system, user, calls, *results = history("Oslo", "Rome")[:-2]
    messages = [system, user, replace(calls, content=text, reasoning="Two cities."), *results]
    prompt = renderer_for(name).render(messages, reasoning=True, functions=functions()).plain
    assert "Rain in Oslo." in prompt and "Rain in Rome." in prompt
    assert (name in KEEP_REASONING) <= prompt.count("Two cities.") <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
def test_llama_cpp_renders_the_same_and_reads_the_calls_that_we_mask_for(oracle, name):
    renderer, messages = renderer_for(name), history("Oslo")
    mode, tools = renderer.format.direct, renderer.tool_format
    prompt = renderer.render(messages, functions=functions(), variables=chats.today()).plain
    assert ("Gives the forecast." in prompt) == tools.lists_tools
    if not (tools.lists_tools and tools.renders_calls) or name in RENDERED_OTHERWISE:
        return
    calls = [("get_weather", ARGUMENTS)] * (1 if tools.syntax.between is None else 2)
    reply = END_TOKEN.sub("", tools.syntax.written(calls))
    theirs = oracle(
        name,
        [replace(messages[0], content=messages[0].content + mode.switch.command), *messages[1:]],
        reasoning=False,
        switches=mode.switch.variables,
        transcript="" if name in UNKNOWN_TO_ITS_PARSER else prompt + reply,
        tools=functions(),
    )
    assert prompt == theirs["prompt"] + mode.lead.removesuffix(tools.syntax.text_lead)
    if name not in UNKNOWN_TO_ITS_PARSER:
        assert [(call["name"], json.loads(call["arguments"])) for call in theirs["calls"]] == calls


@pytest.mark.parametrize("listed", [None, functions()], ids=["no tools", "tools"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_no_call_or_result_is_lost_from_a_conversation(name, listed):
    if listed is None and "tool_use" in name:
        listed = functions()  # Such a template is only for requests with tools.
    prompt = renderer_for(name).render(history("Oslo", "Rome"), functions=listed).plain
    for city in ("Oslo", "Rome"):
        assert prompt.index(city) < prompt.index(f"Rain in {city}.") < prompt.index("And here?")


@pytest.mark.parametrize("name", TEMPLATES)
def test_definitions_arguments_and_results_stay_text(name, tmp_path):
    tags = tags_in(template(name))
    weights = load_vocabulary(tmp_path / "v.gguf", tags)
    renderer = renderer_on(name, weights.vocabulary)

    def special_tokens(text, keys):
        messages = history(text, result="{}", key=text)[:-2]
        messages[2] = replace(messages[2], reasoning=text)
        (listed := functions(text))[0]["function"]["parameters"] |= dict.fromkeys(keys, 1)
        rendered = renderer.render(messages, reasoning=True, functions=listed)
        assert "\\ud800" not in rendered.plain
        return [t for t in renderer.tokenize(rendered).tokens if t in renderer.escaper.tokens]

    keys = {tag[1:-1] for tag in tags} - _KEYWORDS  # Only in this vocabulary is <name> special.
    harmless = special_tokens("harmless", [f"k{place}" for place in range(len(keys))])
    assert special_tokens("".join(tags), keys) == harmless


def test_an_escape_that_looks_like_our_mark_is_kept():
    text = r"a \ud800 <b>"
    prompt = renderer_for("Qwen3-Coder").render([Message("user", text)], functions=functions(text))
    assert prompt.plain.count(text) == 4
