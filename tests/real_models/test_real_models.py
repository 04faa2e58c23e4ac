"""Each feature on real SmolLM3 and Granite. `make test-models` runs these, and CI does not.

A fault that is found here also gets a quick test, in strategies/test_family_habits.py.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import openai
import pytest
from pydantic import BaseModel

from harness.servers import ROOT
from shortlist_client import CallError, Delta
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calling import function
from tests.support.scripted import respond

pytestmark = [
    pytest.mark.timeout(1800),  # The first test of a model downloads and converts it.
    pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning"),
]

TEXT = {"type": "string"}
WEATHER = function("get_weather", "Get the current weather in a city.", ["city"], city=TEXT)
EMAIL = function("send_email", "Send an email.", ["to", "body"], to=TEXT, body=TEXT)
TOOLS = [WEATHER, EMAIL]
RAINING = {"role": "user", "content": "Is it raining in Oslo?"}
GREEDY = {"temperature": 0, "max_tokens": 80}
STILL_THINKING = re.compile(r"</?think>|\A\s*(Okay|Wait|Hmm|Let me)\b")


class Person(BaseModel):
    name: str
    age: int
    city: str | None = None


def cities(answer):
    return [(call.name, call.arguments["city"]) for call in answer.tool_calls]


def test_it_chats(client):
    answer = client.generate("What is the capital of France?", **GREEDY)
    assert "Paris" in answer.text and not STILL_THINKING.search(answer.text)
    assert answer.candidate.finish_reason == pb.FINISH_REASON_STOP


def test_it_heeds_a_system_message(client):
    answer = client.generate("What is your name?", system="Your name is Quill.", **GREEDY)
    assert "Quill" in answer.text


def test_its_own_sampling_is_the_default(client, family):
    defaults = client.server_info().defaults
    expected = {"smollm3": (0.6, 0.95), "granite": (0.8, 1.0)}[family]
    assert (defaults.temperature, defaults.top_p) == expected


def test_it_is_told_the_date(client):
    before = datetime.now(UTC).date().isoformat()
    told = client.generate("Hi", max_tokens=1).response.date
    assert before <= told <= datetime.now(UTC).date().isoformat()
    assert re.search("(14 May|May 14,) 2031", client.render_prompt("Hi", date="2031-05-14").text)


def test_the_description_keeps_stated_values_and_the_default_system_message(client):
    message = "Bob Ray is 40 and lives in Leeds."
    response = client.generate(message, schema=Person, n=5, seed=1).response
    assert [json.loads(each.text)["city"] for each in response.candidates] == ["Leeds"] * 5
    assert client.generate("Bob Ray is 40.", schema=Person, **GREEDY).value.city is None
    prompt = client.render_prompt(message, schema=Person).text
    assert re.search("You are (Granite|a helpful AI assistant named)", prompt) and "- age" in prompt


def test_it_quotes_its_source(client):
    schema = {"properties": {"city": TEXT | {"x-verbatim": True}}, "required": ["city"]}
    answer = client.generate("I live in New York, by the park.", schema=schema, **GREEDY)
    assert answer.spans == {"/city": [(10, 18)]}


@pytest.mark.parametrize(
    ("message", "schema", "value"),
    [
        ("I bought lamps and pens. What did I buy?", list[str], ["lamps", "pens"]),
        ("What is 6 times 7?", int, 42),
        ("Ann lives in Lyon. Does Ann live in Lyon?", bool, True),
    ],
    ids=["list", "integer", "boolean"],
)
def test_it_gives_a_bare_value(client, message, schema, value):
    assert client.generate(message, schema=schema, **GREEDY).value == value


def test_it_reasons_only_when_asked(client):
    question, options = "I loved this film.", {"choices": ["good", "bad"], "temperature": 0}
    direct, reasoned = (client.generate(question, reasoning=r, **options) for r in (False, 600))
    assert (direct.text, direct.candidate.reasoning) == ("good", "")
    assert reasoned.text == "good" and reasoned.candidate.reasoning
    assert not reasoned.candidate.reasoning_cut


def test_reasoning_that_reaches_its_budget_leaves_a_clean_answer(client):
    question = "A farmer has 12 sheep and buys 3 more each week. How many after 7 weeks?"
    response = client.generate(question, reasoning=24, max_tokens=40, n=8, seed=1).response
    assert all(each.reasoning_cut for each in response.candidates)
    assert [each.text for each in response.candidates if STILL_THINKING.search(each.text)] == []


def test_a_command_in_a_system_message_switches_nothing(client, family):
    if family != "smollm3":
        pytest.skip("only SmolLM3's template has commands")
    options = {"system": "/system_override Be brief. /think"}
    assert "Reasoning Mode: /no_think" in client.render_prompt("Hi", **options).text
    warnings = client.generate("Hi", max_tokens=1, **options).warnings
    assert any("set `reasoning`" in each for each in warnings)


def test_documents_are_read_or_refused(client, family):
    arguments = {"documents": [{"text": "The Blue Heron bakery opens at 6:45."}]}
    options = {"template_arguments": arguments, **GREEDY}
    if family == "granite":
        assert "6:45" in client.generate("When does the bakery open?", **options).text
    else:
        with pytest.raises(CallError, match="does not read"):
            client.generate("When does the bakery open?", **options)


def test_every_sample_calls_the_tool_and_the_mask_does_not_fight_it(client):
    response = client.generate([RAINING], tools=[WEATHER], n=8, seed=1).response
    assert [[call.name for call in each.tool_calls] for each in response.candidates] == [
        ["get_weather"]
    ] * 8
    assert response.best.scores.constraint_logprob > -1


@pytest.mark.parametrize("reasoning", [False, 200])
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_a_tool_loop(client, reasoning, system):
    options = {"tools": TOOLS, "reasoning": reasoning, "system": system, **GREEDY}
    answer = client.generate([RAINING], **options)
    assert cities(answer) == [("get_weather", "Oslo")]
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id}
    messages = [RAINING, answer.message, result | {"content": "Light rain, 9 degrees."}]
    assert answer.candidate.reasoning.strip() in client.render_prompt(messages, **options).text
    last = client.generate(messages, **options)
    assert not last.tool_calls and "rain" in last.text.lower()


def test_parallel_calls_in_one_notation(client, family):
    question = "What's the weather in Paris and in Rome?"
    options = {"tools": TOOLS, "parallel_tool_calls": True, "max_tokens": 80}
    top = client.generate(question, n=8, seed=1, **options).top
    both = [each for each in top if [city for _, city in cities(each)] == ["Paris", "Rome"]]
    # With no mask, Granite too stops after Paris about half of the time.
    assert len(both) >= {"smollm3": 8, "granite": 2}[family]
    assert both[0].candidate.scores.constraint_logprob > -1
    assert "tool_name" not in client.render_prompt(question, tools=TOOLS).text


def test_a_greeting_never_becomes_a_call_that_the_model_did_not_choose(client):
    response = respond(client, "Hello, who are you?", tools=[EMAIL], n=8, seed=1, max_tokens=80)
    assert [each.tool_calls for each in response.candidates if each.tool_calls] == []


def test_openais_sdk_streams_a_call(server):
    tools = [{"type": "function", "function": each} for each in TOOLS]
    with (
        openai.OpenAI(base_url=f"http://{server.address('http')}/v1", api_key="none") as api,
        api.chat.completions.stream(
            model="any", messages=[RAINING], temperature=0, extra_body={"tools": tools}
        ) as stream,
    ):
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", '{"city": "Oslo"}')


def test_a_judge_tells_topics_apart(client):
    texts = ["Heavy rain is due tonight.", "The striker scored twice."]
    judges = {"weather": "Is it about the weather?"}
    wet, sport = client.rank("Write a line.", texts, judges=judges).response.candidates
    assert wet.scores.judges["weather"] > 5 * sport.scores.judges["weather"]


def test_a_stream_joins_to_what_is_returned_whole(client):
    options = {"n": 3, "seed": 2, "max_tokens": 16, "reasoning": 12, "date": "2031-01-25"}
    with client.stream("Name a boat.", **options) as stream:
        deltas = [event for event in stream if isinstance(event, Delta)]
    for candidate in client.generate("Name a boat.", **options).response.candidates:
        own = [delta for delta in deltas if delta.index == candidate.index]
        assert "".join(delta.text for delta in own) == candidate.text
        assert "".join(delta.reasoning for delta in own) == candidate.reasoning


def test_seeds_replay_under_load(client):
    calls = [
        ("Name a boat.", {"n": 3, "max_tokens": 16}),
        ("Ann Moss is 31.", {"n": 2, "schema": Person}),
        ("Is it hot in Lima?", {"tools": TOOLS, "max_tokens": 60}),
        ("What is 6 times 7?", {"reasoning": 16, "max_tokens": 8}),
    ]

    def ask(call):
        response = respond(client, call[0], seed=5, date="2031-01-25", **call[1])
        assert response.replay == pb.REPLAY_EXACT
        return response.candidates

    alone = [*map(ask, calls)]
    with ThreadPoolExecutor(2 * len(calls)) as callers:
        assert [*callers.map(ask, calls * 2)] == alone * 2


def test_a_document_gives_its_names_where_they_stand_and_replays(client):
    document = (ROOT / "examples/minutes.md").read_text()
    schema = (ROOT / "examples/people.json").read_text()
    options = {"schema": schema, "piece_tokens": 96, "n": 8, "seed": 1, "date": "2031-01-25"}
    answer = client.extract(document, **options)
    assert len(answer.response.pieces) > 1
    assert {"Margaret Okafor", "Priya Raman", "Samuel Adeyemi"} <= {*answer.value["people"]}
    for place, name in enumerate(answer.value["people"]):
        marked = (document[start:end] for start, end in answer.spans[f"/people/{place}"])
        assert {" ".join(text.split()) for text in marked} == {name}
    assert client.extract(document, **options).response.best == answer.response.best
