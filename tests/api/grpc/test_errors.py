import math

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from shortlist import limits
from shortlist_client import CallError, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import endless, scripted_server


def request(**options):
    return build_request(**{"prompt": "Go"} | options)


def slot(**kind):
    return request(template="{a}", slots={"a": kind})


QUOTE = {"type": "string", "x-verbatim": True}
REFUSED = [
    ("prompt", pb.GenerateRequest()),
    ("text", pb.GenerateRequest(text="")),
    ("chat.messages", request(prompt=[])),
    ("chat.messages", request(prompt="")),
    (
        "chat.messages",
        request(prompt=[{"role": "user", "content": "a"}] * (limits.MAX_MESSAGES + 1)),
    ),
    ("chat.messages[0].role", request(prompt=[{"role": "wizard", "content": "a"}])),
    ("chat", request(prompt="a" * 1_000_000)),
    ("chat", request(prompt="a " * limits.MAX_SOURCE_BYTES)),
    ("text", request(prompt="a " * limits.MAX_SOURCE_BYTES, raw=True, checks="source != ''")),
    ("chat.messages[0]", request(prompt="a " * limits.MAX_SOURCE_BYTES, schema=QUOTE)),
    ("request", request(prompt="a" * limits.MAX_REQUEST_BYTES)),
    ("request", pb.GenerateRequest.FromString(request().SerializeToString() + b"\xf8\x07\x01")),
    *(("n", request(n=n)) for n in (-1, 0, limits.MAX_N + 1, 2**31 - 1)),
    ("max_tokens", request(max_tokens=0)),
    ("reasoning.max_tokens", request(reasoning=0)),
    ("chat", request(prompt="a" * 4094, reasoning=True)),
    ("top_logprobs", request(top_logprobs=2)),
    ("top_logprobs", request(top_logprobs=20, token_logprobs=True, n=128)),
    ("stop", request(method="exhaustive", choices=["a"], stop="b")),
    *(("time_budget", request(time_budget=s)) for s in (0, -1, limits.MAX_TIME_BUDGET + 1)),
    *(("selection.max_similarity", request(max_similarity=value)) for value in (-0.1, 1.1)),
    ("selection.max_similarity", request(max_similarity=0.5, prune=True)),
    ("selection.fill", request(fill=True, prune=True)),
    ("selection.fill", request(fill=True, method="exhaustive", choices=["a"])),
    ("selection.fill", request(fill=True, ranker={"version": 1}, examples=[("a", "b")])),
    ("selection.expression", request(fill=True, expression="scores.agreement")),
    ("selection.prune", request(prune=True, judges={"a": "b"})),
    ("judges", request(method="judges")),
    ("judges", request(judges={f"j{n}": "b" for n in range(limits.MAX_JUDGES + 1)})),
    ("judges", request(judges={"a": "b"}, method="exhaustive", choices=[*map(str, range(129))])),
    *((f"judges[{name!r}]", request(judges={name: "b"})) for name in ("", "1a", "on brand", "é")),
    (f"judges['{'a' * 40}...']", request(judges={"a" * (limits.MAX_JUDGE_NAME_BYTES + 1): "b"})),
    *(("judges['a']", request(judges={"a": q})) for q in (" ", "é" * limits.MAX_QUESTION_BYTES)),
    *(
        ("sampling.temperature", pb.GenerateRequest(text="a", sampling={"temperature": value}))
        for value in (math.nan, -1, math.inf)
    ),
    *(("sampling.top_p", request(top_p=value)) for value in (0, 2)),
    ("sampling.top_k", request(top_k=-1)),
    ("sampling.min_p", request(min_p=1.5)),
    ("sampling.repeat_penalty", request(repeat_penalty=0)),
    ("sampling.top_k", request(top_k=5, mirostat={})),
    ("sampling.mirostat.tau", request(mirostat={"tau": 0})),
    ("stop", request(stop=["a"] * (limits.MAX_STOPS + 1))),
    ("stop[1]", request(stop=["a", ""])),
    ("stop[0]", request(stop="é" * limits.MAX_STOP_BYTES)),
    ("source", request(source="a" * (limits.MAX_SOURCE_BYTES + 1))),
    ("checks", request(checks=["true"] * (limits.MAX_CHECKS + 1))),
    ("checks[0]", request(checks=" " * limits.MAX_EXPRESSION_BYTES + "true")),
    ("constraint", pb.GenerateRequest(text="a", constraint={})),
    ("constraint.regex", request(regex="([a-z")),
    ("constraint.regex", request(regex="a" * (limits.MAX_CONSTRAINT_BYTES + 1))),
    ("constraint.json_schema", request(schema="{'a': 1}")),
    ("constraint.json_schema", request(schema=False)),
    ("constraint.json_schema", request(schema={"type": "🦉" * 9000})),
    *(
        ("constraint.choices.options", request(choices=options))
        for options in ([], ["a", "a"], [str(n) for n in range(limits.MAX_CHOICES + 1)])
    ),
    ("constraint.template.slots['a']", slot()),
    ("constraint.template.slots['a'].regex", slot(regex="(")),
    ("constraint.template.slots['a'].choices.options", slot(choices=[])),
    ("selection.method", pb.GenerateRequest(text="a", selection={"method": 99})),
    ("selection.method", request(method="exhaustive")),
    ("selection.top", request(top=0)),
    ("selection.prune", request(prune=True, method="perplexity")),
    ("selection.answer_path", request(method="logprob", schema={}, answer_path="/a")),
    ("selection.answer_path", request(method="vote", schema={}, answer_path="a")),
    ("selection.answer_path", request(method="vote", answer_path="/a")),
    ("selection.target_surprise", request(method="target_surprise")),
    ("selection.expression", request(method="expression", expression="text")),
    ("n", request(method="exhaustive", choices=["a"], n=2)),
    ("sampling", request(method="exhaustive", choices=["a"], temperature=1)),
    ("n", request(method="exhaustive", choices=["a"], reasoning=True, n=2)),
    ("selection.target_surprise", request(target_surprise=1, answer_path="/a", schema={})),
]


@pytest.mark.parametrize(("field", "message"), REFUSED, ids=[field for field, _ in REFUSED])
def test_bad_input_names_its_field_before_any_message(scripted, field, message):
    steps = scripted.model.steps
    for call in (scripted.client.generate, lambda m: next(scripted.client.stream(m))):
        with pytest.raises(CallError) as refusal:
            call(message)
        assert (refusal.value.code, refusal.value.field) == (
            grpc.StatusCode.INVALID_ARGUMENT,
            field,
        )
        assert refusal.value.message.startswith(f"{field}: ")
    assert scripted.model.steps == steps


def test_a_prompt_that_cannot_fit_gets_both_numbers_and_one_that_can_gets_the_room_left():
    with scripted_server(cells=512) as scripted:
        with pytest.raises(CallError, match=r"has 600 tokens.* 512"):
            scripted.ask(endless, "x" * 600, raw=True)
        assert scripted.ask(endless, "x" * 500, raw=True, n=8).best.token_count == 12


@pytest.mark.slow
@pytest.mark.parametrize("filler", ["a", " ", "1", "語"])
def test_one_long_run_does_not_break_the_real_tokenizer(client, filler):
    with pytest.raises(CallError, match="the context holds 8192"):
        client.generate(filler * 300_000 + "b " * 9000)


def test_a_fault_in_one_call_is_internal_and_the_server_lives(scripted):
    with pytest.raises(CallError) as fault:
        scripted.ask(lambda text: endless(text) * math.nan)
    assert fault.value.code is grpc.StatusCode.INTERNAL
    assert scripted.ask(endless, max_tokens=2).best.valid


def test_server_info_states_every_limit(scripted):
    info = scripted.client.server_info()
    assert len(info.limits.ListFields()) == len(pb.Limits.DESCRIPTOR.fields)
    assert set(info.defaults.methods) == {
        "none",
        *(f.name for f in pb.Constraint.DESCRIPTOR.oneofs[0].fields),
    }
    assert scripted.ask(endless, regex="a").method == info.defaults.methods["regex"]


def test_reflection_lists_the_services(scripted):
    with grpc.insecure_channel(scripted.addresses["grpc"]) as channel:
        services = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert {"shortlist.v1.ShortlistService", "grpc.health.v1.Health"} <= services
