"""Tasks with a reader, against a model that mostly gets trips the wrong way round."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from harness.servers import fetch
from shortlist.limits import MAX_READER_BYTES
from shortlist.model.framing import Framing
from shortlist.model.vocabulary import RefusedText
from shortlist_client import Candidate, Delta, NoValidCandidate, Started, TaskWarning, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.fitting import fit
from tests.support.scripted import endless, respond
from tests.support.several import refusal, several_models
from tests.support.trips import ASKING, CITY, SCHEMA, answering, travel_agent, trips

LABELS, OTHERS = trips()[:30], trips()[30:42]
ASKED, RIGHT = OTHERS[0]["prompt"], OTHERS[0]["expected"]
WRONG = {"from": RIGHT["to"], "to": RIGHT["from"]}


@pytest.fixture(scope="module")
def served():
    with several_models(template=ASKING) as served:
        yield served


@pytest.fixture
def client(served):
    served.model.script = served.large.script = travel_agent(0.4)
    return served.client


@pytest.fixture(scope="module")
def task(served, tmp_path_factory):
    served.model.script = travel_agent(0.4)
    folder = tmp_path_factory.mktemp("read")
    return fit(served.client, folder, LABELS, schema=SCHEMA, shots=1, describe=False).request


def test_reading_alone_gives_right_answers_with_no_seed_and_no_decode_step(served, client, task):
    assert task.HasField("sample_below") and task.sample_below == 0
    steps = served.model.steps
    for item in OTHERS:
        answer = client.generate(item["prompt"], task=task)
        best, response = answer.candidate, answer.response
        assert answer.value == item["expected"] and best.from_reader and answer.probability > 0.7
        assert not (best.HasField("seed") or response.HasField("seed") or response.warnings)
        assert not best.scores.HasField("agreement") and best.fields[0].spans
        assert response.usage.encoded_tokens > response.usage.prompt_tokens == 0
    assert served.model.steps == steps


def test_samples_join_the_readers_answers_and_each_replays(client, task):
    alone = client.generate(ASKED, task=task).response
    both = client.generate(ASKED, task=task, sample_below=1, seed=5).response
    read, sampled = both.candidates[: len(alone.candidates)], both.candidates[-task.n :]
    assert [each.text for each in read] == [each.text for each in alone.candidates]
    assert len(read) + len(sampled) == len(both.candidates) and both.seed == sampled[0].seed == 5
    assert json.loads(both.best.text) == RIGHT and not any(each.from_reader for each in sampled)
    with pytest.warns(match="fitted on n=8"):
        again = client.generate(ASKED, task=task, sample_below=1, n=1, seed=sampled[3].seed)
    assert again.response.candidates[-1].text == sampled[3].text


def test_the_model_is_asked_only_where_the_reader_is_less_sure_than_the_limit(client, task):
    sure = np.exp(client.generate(ASKED, task=task).response.candidates[0].scores.logprob)
    for limit, samples in ((sure * 0.999, False), (min(1, sure * 1.001), True)):
        response = client.generate(ASKED, task=task, sample_below=limit).response
        assert response.HasField("seed") == samples


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("more", [{}, {"judges": {"a": "Is it?"}}], ids=["early", "late"])
def test_if_checks_reject_all_that_was_read_the_model_answers(served, client, task, more):
    served.model.script = lambda text: (travel_agent(0.4) if b"from " in text else endless)(text)
    checks = ["scores.self_certainty > 0.0" + " && scores.judges.a >= 0.0" * bool(more)]
    events = [*client.stream(ASKED, task=task, checks=checks, seed=1, **more)]
    started, *_, result = events
    read = [each for each in result.candidates if each.from_reader]
    assert [type(each) for each in events].count(Started) == 1 and started.n == len(read)
    assert not any(each.valid for each in read) and result.best.HasField("seed")
    ended = sorted(each.index for each in events if isinstance(each, Candidate))
    assert ended == [*range(len(read) + task.n)]
    for each in result.candidates:
        deltas = (event for event in events if isinstance(event, Delta))
        assert "".join(delta.text for delta in deltas if delta.index == each.index) == each.text


def test_a_stream_of_partials_ends_with_the_read_answer(client, task):
    assert [*client.stream(ASKED, task=task).partials()][-1].value == RIGHT


def test_another_method_and_rank_use_the_reader_only_for_probabilities(client, task):
    response = client.generate(ASKED, task=task, method="logprob", seed=1).response
    assert len(response.candidates) == task.n and json.loads(response.best.text) == WRONG
    assert response.best.scores.probability < 0.1
    with pytest.warns(match="fitted on n=8"):
        assert client.rank(ASKED, map(json.dumps, [WRONG, RIGHT]), task=task).value == RIGHT


def test_a_source_is_what_is_read(client, task):
    assert client.generate("Where to?", source=ASKED, task=task).value == RIGHT


def test_a_blank_or_strange_source_gets_an_answer_or_a_reason(client, task):
    assert "source: is blank" in refusal(client.generate, ASKED, source=" ", task=task)
    for source in (".", "\0", "北京 🙂", '"a\\"\n\tb'):
        value = client.generate(ASKED, source=source, task=task).value
        assert all(each in source for each in value.values())


def test_reading_is_the_same_under_load(client, task):
    def scores(item):
        response = client.generate(item["prompt"], task=task).response
        return [(each.text, each.scores.probability) for each in response.candidates]

    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(scores, OTHERS * 2)] == [*map(scores, OTHERS)] * 2


def test_a_time_budget_that_runs_out_while_reading_gives_a_reason(client, task):
    with pytest.raises(NoValidCandidate, match="time_budget") as caught:
        client.generate(ASKED, task=task, time_budget=1e-9)
    assert caught.value.response.partial


def test_a_reader_is_refused_on_other_weights_but_a_call_may_escalate(served, client, task):
    message = refusal(client.generate, ASKED, task=task, model="large")
    assert "trained on the states of scripted, and this call has large" in message
    escalate = {"model": "large", "below": 1}
    response = client.generate(ASKED, task=task, escalate=escalate, seed=3).response
    assert (response.model, response.seed, len(response.candidates)) == ("large", 3, task.n)
    assert json.loads(response.best.text) == WRONG and not served.large.states.inputs


def damaged(task, change):
    change((copy := build_request([], task=task)).selection.ranker.reader)
    return copy


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda r: setattr(r, "version", 2), "reader.version: is 2"),
        (lambda r: setattr(r.tagger, "weights", b"abc"), "tagger.weights: has 3 bytes"),
        (lambda r: setattr(r.tagger, "weights", b"\xff" * len(r.tagger.weights)), "not finite"),
        (lambda r: setattr(r.tagger, "weights", bytes(MAX_READER_BYTES + 1)), "the limit is"),
        (lambda r: r.tagger.ClearField("fields"), "tagger.fields: is empty"),
        (lambda r: r.tagger.fields.extend("a" * 99), "tagger.fields: has 101 items"),
        (lambda r: r.classifiers.add(values=["1"], inputs=["mood"]), "inputs: must be some of"),
        (lambda r: r.classifiers.add(values=["1"], inputs=["words"] * 2), "each once"),
        (lambda r: r.classifiers.add(inputs=["words"]), "values: is empty"),
        (lambda r: r.classifiers.add(values=["1"], inputs=["embedding"]), "no embedding model"),
        (lambda r: r.weights.update({"a": float("nan")}), "reader.weights['a']"),
    ],
)
def test_a_damaged_reader_is_refused_by_name(client, task, change, problem):
    assert problem in refusal(client.generate, ASKED, task=damaged(task, change))


def test_sample_below_needs_a_reader(client):
    assert "sample_below: needs a task" in refusal(client.generate, ASKED, sample_below=0)


def test_http_takes_a_reader_as_the_task_file_spells_it(served, client, task):
    given = MessageToDict(task, preserving_proto_field_name=True)
    body = {"messages": [{"role": "user", "content": ASKED}], "schema": SCHEMA, "sample_below": 0}
    body |= {"examples": given["examples"], "ranker": given["selection"]["ranker"]}
    reply = json.loads(fetch(f"http://{served.addresses['http']}/v1/chat/completions", body))
    assert json.loads(reply["choices"][0]["message"]["content"]) == RIGHT


def with_seats(question):
    """It always has the trip the wrong way round, and the seats right."""
    start, end = (re.search(rf"{word} (\w+)", question)[1] for word in ("from", "to"))
    seats = int(question[-1])
    trips = {(end, start): 0.99, (start, end): 0.01}
    return {json.dumps({"from": a, "to": b, "seats": seats}): p for (a, b), p in trips.items()}


def test_fields_that_it_cannot_read_are_sampled_with_the_others_filled_in(served, tmp_path):
    served.model.script = answering(with_seats)
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"seats": {"type": "integer"}}}
    labels = [
        {"prompt": f"{e['prompt']} x{at % 9}", "expected": e["expected"] | {"seats": at % 9}}
        for at, e in enumerate(LABELS)
    ]
    fitted = fit(served.client, tmp_path, labels, schema=schema, shots=0, describe=False)
    assert fitted.unread == ["/seats"] and fitted.request.sample_below == 0
    answer = served.client.generate(f"{ASKED} x7", task=fitted.request, seed=1)
    assert answer.value == RIGHT | {"seats": 7} and answer.probability > 0.7
    assert {(c.text, c.from_reader) for c in answer.response.candidates} == {(answer.text, False)}
    assert not answer.response.warnings and answer.response.seed == 1

    # The constraint forbids what was read, so nothing is filled in.
    schema["properties"]["from"] = {"type": "string", "pattern": f"^{RIGHT['to']}$"}
    request = build_request(f"{ASKED} x7", task=fitted.request, schema=schema, seed=1)
    del request.examples[:]
    request.examples.add(input=f"{ASKED} x1", output=json.dumps(WRONG | {"seats": 1}))
    assert served.client.generate(request).value == WRONG | {"seats": 7}


def test_a_field_that_the_call_adds_to_the_schema_is_sampled(served, client, task):
    served.model.script = answering(with_seats)
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"seats": {"type": "integer"}}}
    assert client.generate(f"{ASKED} x7", task=task, schema=schema).value == RIGHT | {"seats": 7}


def test_overruling_the_model_in_a_field_that_was_read_is_no_cause_for_a_warning(served, task):
    odds = {RIGHT["from"][:2]: 0.99, RIGHT["from"]: 0.01}
    texts = {json.dumps(RIGHT | {"from": city, "seats": 7}): p for city, p in odds.items()}
    served.model.script = answering(lambda _: texts)
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"seats": {"type": "integer"}}}
    answer = served.client.generate(ASKED, task=task, schema=schema)
    assert answer.value == RIGHT | {"seats": 7} and not answer.response.warnings


def test_a_template_is_read_too(served, tmp_path):
    slots = {"from": "verbatim", "to": "verbatim"}
    options = {"template": "{from} > {to}.", "slots": slots, "sample_below": 0}
    task = fit(served.client, tmp_path, LABELS, **options).request
    assert served.client.generate(ASKED, task=task).text == "{from} > {to}.".format_map(RIGHT)


@pytest.fixture(scope="module")
def destinations(served, tmp_path_factory):
    schema = {"type": "object", "properties": {"to": {"type": "array", "items": CITY}}}
    labels = [
        {
            "prompt": f"{a['prompt']} and {b['prompt']}",
            "expected": {"to": [*{*(e["expected"]["to"] for e in (a, b))}]},
        }
        for a, b in pairwise(LABELS)
    ]
    folder = tmp_path_factory.mktemp("lists")
    return fit(served.client, folder, labels, schema=schema, sample_below=0).request


def test_extract_reads_a_list_piece_by_piece(served, destinations):
    document, steps = " \n\n ".join(each["prompt"] for each in OTHERS), served.model.steps
    answer = served.client.extract(document, task=destinations, piece_tokens=64)
    assert answer.value == {"to": [*dict.fromkeys(each["expected"]["to"] for each in OTHERS)]}
    assert len(answer.response.pieces) > 3 and served.model.steps == steps
    assert all(field.probability > 0.5 for field in answer.candidate.fields)


def test_extract_cuts_off_samples_that_loop_beside_a_reader(served, destinations):
    odds = {json.dumps({"to": ["on and on"] * 30}): 0.3, json.dumps({"to": [RIGHT["to"]]}): 0.7}
    served.model.script = answering(lambda _: odds)
    schema = {"type": "object", "properties": {"to": {"type": "array"}}}
    options = {"task": destinations, "schema": schema, "sample_below": 1, "piece_tokens": 64}
    capped, uncapped = (
        served.client.extract(ASKED, seed=1, max_tokens=most, **options).response.pieces[0]
        for most in (None, 1000)
    )
    assert capped.valid < uncapped.valid


def letters(size):
    """Texts whose class shows only in the scripted embedding, which counts a, b and c."""
    chance = np.random.default_rng(size)
    for at in range(size):
        word = chance.permutation([*"abc"[at % 3] * 9, *chance.choice([*"defghijklmnop"], 40)])
        yield {"prompt": "x".join(word)[:60], "expected": "ABC"[at % 3]}


def test_a_classifier_takes_the_input_that_tells_the_classes_apart(served, tmp_path):
    labels = [each for each in letters(45) if re.search("(.*[abc]){4}", each["prompt"])]
    task = fit(served.client, tmp_path, labels, choices=[*"ABC"], sample_below=0).request
    ranker = task.selection.ranker
    assert "embedding" in ranker.reader.classifiers[0].inputs and ranker.encoder == "embedder"
    answer = served.client.generate("xcxdxcxexcxfxcxgxc", task=task)
    assert answer.value == "C" and sum(answer.probabilities.values()) == pytest.approx(1)
    assert [each.text for each in answer.response.candidates] == [*"ABC"]
    assert "no embedding model" in refusal(served.client.generate, "a", task=task, encoder="none")
    assert "n: has no effect" in refusal(served.client.generate, "a", task=task, n=2)
    served.model.script = endless
    scored = respond(served.client, "xcxdxcxexcxfxcxgxc", task=task, sample_below=1)
    assert scored.best.text == "C" and not scored.best.from_reader and len(scored.candidates) == 3


def test_a_text_that_the_readers_encoder_refuses_is_blamed(served, tmp_path, monkeypatch):
    labels = [each for each in letters(45) if re.search("(.*[abc]){4}", each["prompt"])]
    task = fit(served.client, tmp_path, labels, choices=[*"ABC"], sample_below=0).request

    def refuse(*_):
        raise RefusedText("is odd")

    monkeypatch.setattr(Framing, "read", refuse)
    assert refusal(served.client.generate, "a", task=task) == "chat.messages[0]: is odd"
    without_reader = {"choices": [*"AB"], "examples": [("a", "A"), ("b", "B")], "shots": 1}
    assert "is odd; set it to 'none'" in refusal(served.client.generate, "a", **without_reader)


def test_states_are_refused_for_an_empty_text_or_an_encoder(client):
    assert isinstance(client.states("a b"), pb.GetStatesResponse)
    assert "text: is empty" in refusal(client.states, "")
    assert "model: is 'embedder'" in refusal(client.states, "a", model="embedder")


@pytest.fixture(scope="module")
def moods(served, tmp_path_factory):
    """Fitted with no samples, on a schema whose enum is never null."""
    schema = {
        "properties": {"mood": {"enum": ["up", "down"]}},
        "required": ["mood"],
        "type": "object",
    }
    labels = [
        {"prompt": f"{m} {'x' * n}", "expected": {"mood": m}}
        for n in range(8)
        for m in ("up", "down")
    ]
    folder = tmp_path_factory.mktemp("moods")
    return fit(served.client, folder, labels, schema=schema, shots=0, sample_below=0).request


def test_a_piece_that_says_nothing_does_not_vote_for_a_class(served, moods):
    served.model.script = answering(
        lambda text: {json.dumps({"mood": "up" if "up" in text else None}): 1}
    )
    document = "\n\n".join(["dawn dawn dawn dawn dawn dawn"] * 6 + ["it is up"])
    assert served.client.extract(document, task=moods, piece_tokens=32).value == {"mood": "up"}


def test_the_model_decides_among_values_that_the_reader_never_learnt(served, moods):
    odds = {"up": 0.1, "down": 0.1, "flat": 0.8}
    served.model.script = answering(lambda _: {json.dumps({"mood": m}): p for m, p in odds.items()})
    schema = {"properties": {"mood": {"enum": [*odds]}}, "required": ["mood"], "type": "object"}
    with pytest.warns(TaskWarning, match="another format for /mood|fitted on n=8") as caught:
        answer = served.client.generate(
            "up", task=moods, schema=schema, seed=1, n=32, distinct=True, top=2
        )
    assert len(caught) == 2
    assert answer.value == {"mood": "flat"} and answer.probability > 1.5 * answer.top[1].probability
