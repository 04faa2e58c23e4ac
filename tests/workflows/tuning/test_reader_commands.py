"""`fit` and `eval` with a reader: the ways to answer, refitting, comparing and certifying."""

import json
import shutil
from pathlib import Path

import pytest

from shortlist.errors import SetupError
from shortlist.limits import MAX_TASK_BYTES
from shortlist.workflows.calls import Notice
from shortlist.workflows.fitting.plan import Plan
from tests.support.fitting import fit, study_of
from tests.support.scripted import scripted_server
from tests.support.several import several_models
from tests.support.trips import (
    ASKING,
    CITY,
    SCHEMA,
    Desk,
    answering,
    travel_agent,
    trips,
    write_lines,
)

LABELS, OTHERS = trips()[:30], trips()[30:]
FIT = "fit labels.jsonl --schema schema.json --shots 1 --no-describe"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with scripted_server(template=ASKING) as scripted:
        yield Desk(scripted, tmp_path_factory.mktemp("reader"), LABELS, OTHERS)


@pytest.fixture(scope="module")
def fitted(desk):
    return desk.run(f"{FIT} -o task.json")


def test_a_fit_reports_each_way_and_takes_the_cheapest_that_is_as_good(desk, fitted):
    rows = [" ".join(line.split()) for line in fitted.stdout.splitlines()]
    for start in (
        "reading alone 0 0% 100.0",
        "sampling where unsure",
        "reading and sampling 1 100%",
    ):
        assert any(row.startswith(start) for row in rows)
    assert "answers by reading alone. Wrote task.json, with a threshold for 90%;" in fitted.stderr
    assert rows[-1].endswith("on 30 right and 0 wrong")
    task = desk.task("task.json")
    assert (task["version"], task["request"]["sample_below"]) == (2, 0)
    assert (task["certified"]["by"], task["certified"]["items"]) == ("fit", 30)
    lacking = [each["more_labels"] for each in task["certified"]["thresholds"]]
    assert lacking == [None, 29, 269] and "it would take about 29 more labels" in fitted.stdout


def test_a_flag_overrides_the_way_and_reading_alone_samples_nothing(desk, fitted):
    shutil.copy(desk.folder / "task.json.pools", desk.folder / "both.json.pools")
    steps = desk.scripted.model.steps
    for name, limit in (("both", 1), ("alone", 0)):
        desk.run(f"{FIT} -o {name}.json --sample-below {limit}")
        assert desk.task(f"{name}.json")["request"]["sample_below"] == limit
    assert desk.scripted.model.steps == steps


def test_a_fit_samples_where_only_the_model_knows(desk, tmp_path):
    """The reader is sure of the texts that name their class. Only the model knows the numbers."""
    moods = {f"{n * 7919 % 997}": ("up", "down")[n * n % 7 % 2] for n in range(12)}
    moods |= {f"it is {mood} {'x' * n}": mood for n in range(24) for mood in ("up", "down")}
    labels = [{"prompt": text, "expected": mood} for text, mood in moods.items()]
    desk.scripted.model.script = answering(lambda text: {moods[text]: 1})
    fitted = fit(desk.scripted.client, tmp_path, labels, choices=["up", "down"], shots=0)
    alone, unsure, both = fitted.report.ways
    assert alone.f1.value < unsure.f1.value == both.f1.value == 1
    assert fitted.request.sample_below == unsure.sample_below and unsure.sampled <= 0.5


def test_a_server_with_no_encoder_is_told_the_flag_and_the_fit_goes_on(desk):
    lines = ({"prompt": e["prompt"], "expected": e["prompt"][:2].strip()} for e in LABELS)
    write_lines(desk.folder / "starts.jsonl", lines)
    choices = "--choice fl --choice a --choice fr --sample-below 0"
    done = desk.run(f"fit starts.jsonl {choices} -o starts.json --json")
    assert "--model hf:sentence-transformers/all-MiniLM-L6-v2 there would help" in done.stderr
    assert json.loads(done.stdout)["methods"]["ranker"]["exact_match"]["value"] == 1


def test_a_task_of_version_1_is_fitted_again_from_its_own_examples(desk):
    shutil.copy(Path(__file__).with_name("stored") / "task-1.json", desk.folder / "old.json")
    old = desk.task("old.json")["request"]
    digits = answering(lambda question: {old["examples"][0]["output"]: 1})
    desk.run("fit --task old.json -o old.json --sample-below 0 --shots 0 --max-tokens 150", digits)
    new = desk.task("old.json")["request"]
    assert (new["examples"], new["constraint"]) == (old["examples"], old["constraint"])
    assert new["selection"]["ranker"]["reader"]["tagger"] and new["n"] == 8


def test_new_labels_add_to_a_tasks_examples_and_correct_them(desk, fitted):
    swapped = LABELS[0] | {
        "expected": dict(zip(("to", "from"), LABELS[0]["expected"].values(), strict=True))
    }
    write_lines(desk.folder / "more.jsonl", [swapped, OTHERS[0]])
    desk.run("fit more.jsonl --task task.json -o more.json --sample-below 0")
    request = desk.task("more.json")["request"]
    outputs = {each["input"]: json.loads(each["output"]) for each in request["examples"]}
    assert len(request["examples"]) == 31 and outputs[swapped["prompt"]] == swapped["expected"]
    assert request["shots"] == 1


def test_of_two_answers_to_one_prompt_in_a_file_the_later_is_learnt(desk):
    right, other = LABELS[0], LABELS[1:12]
    wrong = right | {"expected": dict.fromkeys(("from", "to"), right["expected"]["to"])}
    write_lines(desk.folder / "mended.jsonl", [wrong, *other, right])
    done = desk.run("fit mended.jsonl --schema schema.json -o mended.json --sample-below 0")
    assert "left out 1 of the labels" in done.stderr and "line 13 replaces line 1" in done.stderr
    assert "Wrote mended.json, with no threshold" in done.stderr
    examples = desk.task("mended.json")["request"]["examples"]
    assert [json.loads(e["output"]) for e in examples] == [e["expected"] for e in (*other, right)]


def test_of_twins_the_later_is_learnt_and_both_are_examples(tmp_path):
    twin = LABELS[0] | {"prompt": f"{LABELS[0]['prompt']}!"}
    plan = Plan(study_of(tmp_path, [*LABELS, twin], schema=SCHEMA), 200)
    assert {each.item.line for each in plan.labels} == {*range(2, 32)}
    assert len(plan.asked.examples) == 31


def test_a_refit_with_n_samples_choices_that_the_first_fit_chose_to_score(tmp_path):
    labels = [each | {"expected": "a"} for each in LABELS]
    first = Plan(study_of(tmp_path, labels, choices=["a", "b"], seed=1), 200)
    task = first.request(has_reader=False)
    again = Plan(study_of(tmp_path, labels, task=task, n=4), 200).request(has_reader=False)
    assert task.selection.method and not again.selection.method


def test_eval_compares_two_tasks_on_the_same_items(desk, fitted):
    task = desk.task("task.json")
    task["request"]["selection"]["method"] = "SELECTION_METHOD_LOGPROB"
    (desk.folder / "plain.json").write_text(json.dumps(task))
    line = "eval others.jsonl --task task.json --against plain.json"
    report = json.loads(desk.run(f"{line} --json", travel_agent(1e-9)).stdout)
    assert [*report["methods"]] == ["against", "ranker", "oracle"]
    assert report["comparison"]["f1"]["value"] == 1 and report["comparison"]["f1"]["low"] > 0.8
    assert "is plain.json. Its F1 is worse" in desk.run(line, travel_agent(1e-9)).stdout
    same = desk.run(line.replace("plain", "task")).stdout
    assert "+0.0 (-" in same and "is task.json. These items cannot tell" in same


def test_eval_keeps_what_it_certifies_in_the_task_and_changes_nothing_else(desk, fitted):
    shutil.copy(desk.folder / "task.json", desk.folder / "sure.json")
    done = desk.run("eval others.jsonl --task sure.json --certify")
    assert "sure.json now has a threshold for 90%" in done.stderr
    task = desk.task("sure.json")
    assert task["request"] == desk.task("task.json")["request"]
    assert (task["certified"]["by"], task["certified"]["items"]) == ("eval", len(OTHERS))
    assert task["certified"]["thresholds"][0]["accepted"] == len(OTHERS)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            "eval labels.jsonl --task task.json --certify",
            "line 1, which is one of the task's examples",
        ),
        ("eval twice.jsonl --task task.json --certify", "line 2, which repeats an earlier item"),
        ("eval few.jsonl --task task.json --certify", "needs at least 29 items, and has 28"),
        ("eval others.jsonl --task task.json --certify -n 2", "so it takes no -n"),
        ("eval others.jsonl --schema schema.json --certify", "needs a --task"),
        ("eval others.jsonl --task task.json --against nothing.json", "cannot read nothing.json"),
        ("eval others.jsonl --task task.json --against other.json", "has other fields"),
        ("fit -o t.json", "give a file of labels, or a --task"),
        ("fit --task task.json --choice a -o t.json", "example 1 of the task breaks the format"),
        (f"{FIT} -o t.json --sample-below 2", "it must be from 0 to 1"),
        ("fit labels.jsonl -o t.json --sample-below 0", "can train none without a format"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(desk, fitted, line, problem):
    write_lines(desk.folder / "twice.jsonl", OTHERS[:1] * 2)
    write_lines(desk.folder / "few.jsonl", OTHERS[:28])
    (desk.folder / "other.json").write_text('{"version": 1, "request": {}}')
    assert problem in desk.run(line, status=1).stderr


def test_a_task_has_a_limit_on_its_size(desk, tmp_path, monkeypatch):
    client, desk.scripted.model.script = desk.scripted.client, travel_agent(0.9)
    with pytest.raises(SetupError, match="and a task holds"):
        fit(client, tmp_path, LABELS, schema=SCHEMA, system="a" * MAX_TASK_BYTES)
    monkeypatch.setattr("shortlist.workflows.fitting.plan.MAX_READER_BYTES", 1000)
    with pytest.warns(Notice, match="/to is left to the model, since the task has no room"):
        fitted = fit(client, tmp_path, LABELS, schema=SCHEMA, shots=0, n=1, sample_below=0)
    assert (
        fitted.unread == ["/to"]
        and len(fitted.request.selection.ranker.reader.tagger.weights) < 1000
    )


def test_repeated_items_and_examples_certify_nothing(desk, fitted):
    write_lines(desk.folder / "seen.jsonl", LABELS + OTHERS[:1] * 30)
    report = json.loads(desk.run("eval seen.jsonl --task task.json --json").stdout)
    assert (report["items"], report["acceptance_items"]) == (60, 1)
    assert report["acceptance"][0]["threshold"] is None


def test_a_refit_keeps_the_tasks_models_or_says_that_it_cannot(desk, tmp_path):
    options = {"sample_below": 0}
    with several_models() as served:
        first = fit(
            served.client,
            tmp_path,
            LABELS,
            schema=SCHEMA,
            model="large",
            encoder="embedder",
            **options,
        )
        again = fit(served.client, tmp_path, LABELS, task=first.request, **options)
    assert again.request == first.request and again.request.selection.ranker.model == "large"
    with pytest.warns(Notice, match="was fitted with (large|embedder), and is now fitted without"):
        fit(desk.scripted.client, tmp_path, LABELS, task=first.request, **options)


def test_a_field_is_read_despite_a_stray_label_but_not_if_it_overlaps_another(tmp_path):
    text = {"type": "string"}
    schema = {"type": "object", "properties": dict.fromkeys(("from", "to", "stay"), text)}
    labels = [
        e
        | {
            "expected": e["expected"]
            | ({"stay": e["expected"]["to"]} if at % 3 == 0 else {"stay": e["prompt"].split()[0]})
        }
        for at, e in enumerate(LABELS)
    ]
    labels[1]["expected"]["from"] = "OSLO"
    with pytest.warns(Notice, match="/stay is left to the model, since 10 of its values.* line 1$"):
        plan = Plan(study_of(tmp_path, labels, schema=schema), 200)
    assert [each.path for each in plan.curriculum.tagged] == ["/from", "/to"]


def test_a_list_is_trusted_less_than_the_same_values_in_fields(desk, tmp_path):
    def bias(schema, labels):
        task = fit(desk.scripted.client, tmp_path, labels, schema=schema, sample_below=0).request
        return task.selection.ranker.reader.weights["answer: bias"]

    lists = [each | {"expected": {"stops": [*each["expected"].values()]}} for each in LABELS]
    schema = {"type": "object", "properties": {"stops": {"type": "array", "items": CITY}}}
    assert bias(schema, lists) < 0 < bias(SCHEMA, LABELS)


def test_answers_that_only_the_model_got_right_count_as_sampled(desk, tmp_path):
    desk.scripted.model.script, checks = travel_agent(0.9), ["scores.self_certainty > 0.0"]
    fitted = fit(desk.scripted.client, tmp_path, LABELS[:12], schema=SCHEMA, shots=0, checks=checks)
    assert fitted.report.ways[0].sampled == 1


def test_a_reader_that_loses_to_the_model_is_dropped(desk, tmp_path, monkeypatch):
    monkeypatch.setattr("shortlist.workflows.fitting.fit.is_better", lambda *_: True)
    desk.scripted.model.script = travel_agent(0.9)
    with pytest.warns(Notice, match="better without a reader"):
        task = fit(desk.scripted.client, tmp_path, LABELS[:10], schema=SCHEMA, shots=0).request
    assert (task.n, task.sampling.temperature) == (16, 1.2)
    assert not (task.HasField("sample_below") or task.selection.ranker.HasField("reader"))
