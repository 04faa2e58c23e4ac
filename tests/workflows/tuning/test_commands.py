"""`fit`, `eval` and `--task`, against a model that mostly gets trips the wrong way round.

Its states cannot be read, so these tasks have no tagger.
"""

import json
import subprocess
import sys
from urllib.error import HTTPError

import pytest

from harness.servers import eventually, fetch
from shortlist.workflows.calls import outcome_of
from shortlist.workflows.fitting.plan import Plan
from shortlist.workflows.fitting.pools import Pools
from shortlist.workflows.items import Item
from shortlist_client import CallError, build_request
from tests.support.fitting import fit, study_of
from tests.support.scripted import scripted_server
from tests.support.tools import ENVIRONMENT
from tests.support.trips import ASKING, SCHEMA, Desk, answering, travel_agent, trips, write_lines

LABELS, OTHERS = trips()[:16], trips()[16:24]


FIT = "fit labels.jsonl --schema schema.json --shots 1 --no-describe"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with scripted_server(template=ASKING) as scripted:
        scripted.model.states.is_readable = False
        yield Desk(scripted, tmp_path_factory.mktemp("tuning"), LABELS, OTHERS)


@pytest.fixture(scope="module")
def fitted(desk):
    return desk.run(f"{FIT} -o task.json --json")


def test_a_fit_learns_the_models_mistake_and_eval_confirms_it_on_other_items(desk, fitted):
    own = json.loads(fitted.stdout)
    assert own["method"] == "ranker" and "The ranker beats logprob" in fitted.stderr
    assert [each["overall"]["f1"]["value"] for each in own["methods"].values()] == [0, 1, 1]
    done = desk.run("eval others.jsonl --task task.json --json --min-f1 99 --plot eval.png")
    report = json.loads(done.stdout)
    exact = {name: each["exact_match"]["value"] for name, each in report["methods"].items()}
    assert exact == {"greedy": 0, "ranker": 1, "oracle": 1} and not report["warnings"]
    assert report["methods"]["ranker"]["fields"]["/to"]["expected"] == len(OTHERS)
    assert [each["more_labels"] for each in report["acceptance"]] == [21, 51, 291]
    assert report["calibration"]["fields"]["expected_error"] < 0.1
    assert (desk.folder / "eval.png").read_bytes().startswith(b"\x89PNG")


def test_eval_names_the_commonest_mistakes_and_fails_below_a_minimum(desk):
    line = "eval labels.jsonl --schema schema.json --examples labels.jsonl --shots 1 -n 16"
    done = desk.run(f"{line} --min-f1 0.5", status=4)
    assert "F1 is 0.00, below the minimum of 50" in done.stderr
    assert "16 of these items are among the examples" in done.stderr
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "F1 0.0 (0-6) 0.0 (0-6) 100.0 (94-100)" in rows and "Without review" not in done.stdout
    assert any(row.startswith("/from belongs in /to 16 line 1 ") for row in rows)


def test_the_task_serves_a_batch_and_the_client_alike(desk, fitted):
    desk.run("batch others.jsonl --task task.json --seed 1 -o out.jsonl")
    records = list(map(json.loads, (desk.folder / "out.jsonl").read_text().splitlines()))
    assert [record["value"] for record in records] == [item["expected"] for item in OTHERS]
    task = desk.folder / "task.json"
    answer = desk.scripted.client.generate(OTHERS[0]["prompt"], task=task, seed=1)
    assert answer.probability == records[0]["scores"]["probability"] > 0.8
    assert answer.field_probabilities == {f["path"]: f["probability"] for f in records[0]["fields"]}


def test_a_task_from_another_model_warns_once_and_does_not_resume_this_ones_batch(desk, fitted):
    text = (desk.folder / "task.json").read_text()
    (task := desk.folder / "other.json").write_text(text.replace('"d"', '"e"'))
    batch = "batch others.jsonl --task other.json -o other.jsonl"
    assert desk.run(batch).stderr.count("fitted on another model") == 1
    task.write_text(text)
    assert "not from this input and these options" in desk.run(batch, status=1).stderr


@pytest.mark.slow
def test_an_interrupted_fit_keeps_its_pools(desk, fitted):
    whole, kept = (desk.folder / "task.json.pools").read_bytes(), desk.folder / "again.json.pools"
    agent, model = travel_agent(0.4), desk.scripted.model

    def stalling(text):
        if kept.exists() and kept.read_bytes().count(b"\n") >= 5:
            model.hold()
        return agent(text)

    model.script = stalling
    command = [sys.executable, "-m", "shortlist", *desk.arguments(f"{FIT} -o again.json")]
    with subprocess.Popen(command, cwd=desk.folder, env=ENVIRONMENT) as process:
        try:
            eventually(lambda: model.is_waiting)
        finally:
            process.kill()
    model.script = agent
    model.release()
    kept.write_bytes(kept.read_bytes() + whole[:40])
    before = desk.calls()
    desk.run(f"{FIT} -o again.json")
    assert desk.calls() - before == len(LABELS) - 5
    assert (desk.folder / "again.json").read_text() == (desk.folder / "task.json").read_text()


def test_no_label_or_twin_of_it_is_among_its_own_examples(desk, tmp_path):
    twins = [label | {"prompt": f"{label['prompt']}! "} for label in LABELS]
    asked = []

    class Listening(Pools):
        def answer(self, request):
            asked.append((request.chat.messages[-1].content, {e.input for e in request.examples}))
            return super().answer(request)

    desk.scripted.model.script = travel_agent(1 - 1e-9)
    with pytest.warns(match="has no states, so no quotation can be read"):
        fitted = fit(
            desk.scripted.client, tmp_path, LABELS + twins, limit=12, pools=Listening, schema=SCHEMA
        )
    assert len(asked) == 12 and len(fitted.request.examples) == 32
    assert all(
        {message, f"{message}! "}.isdisjoint(shown) and len(shown) == 30 for message, shown in asked
    )
    assert fitted.report.method == "logprob"


def test_a_ranker_that_is_no_better_leaves_the_ranking_alone_and_says_so(desk):
    done = desk.run(f"{FIT} -o plain.json -n 2", travel_agent(1 - 1e-9))
    assert "does not beat logprob" in done.stderr and "16 cross-validated items" in done.stdout
    selection = json.loads((desk.folder / "plain.json").read_text())["request"]["selection"]
    assert selection["method"] == "SELECTION_METHOD_LOGPROB" and selection["ranker"]["weights"]


@pytest.mark.parametrize("method", [None, "perplexity"])
def test_a_refit_names_a_method_only_if_the_first_fit_did(desk, tmp_path, method):
    desk.scripted.model.script = travel_agent(1 - 1e-9)
    options = {"schema": SCHEMA, "shots": 0, "n": 2, "method": method}
    first = fit(desk.scripted.client, tmp_path, LABELS, **options)
    assert first.report.method == (method or "logprob")
    plans = (Plan(study_of(tmp_path, LABELS, **o), 200) for o in (options, {"task": first.request}))
    before, after = (each.asked.selection.method for each in plans)
    assert before == after


def test_a_fit_corrects_the_models_bias_among_choices(desk):
    """No word tells the classes apart, so only the model's biased odds can."""
    moods = {f"{n}": "up" if n % 2 else "down" for n in range(30)}
    lines = ({"prompt": number, "expected": mood} for number, mood in list(moods.items())[:20])
    write_lines(desk.folder / "moods.jsonl", lines)
    biased = answering(lambda n: {"up": (up := 0.99 if moods[n] == "up" else 0.6), "down": 1 - up})
    done = desk.run("fit moods.jsonl --choice up --choice down -o moods.json --json", biased)
    methods = json.loads(done.stdout)["methods"]
    assert [each["exact_match"]["value"] for each in methods.values()] == [0.5, 1, 1]
    assert list(methods["ranker"]["fields"]) == ["down", "up"]
    answer = desk.scripted.client.generate("28", task=desk.folder / "moods.json")
    assert answer.value == "down" and 0.5 < answer.probability < 1


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("fit others.jsonl -o t.json", "at least 10 different labelled items, and there are 8"),
        (f"{FIT} -o labels.jsonl", "labels.jsonl is an input too"),
        (f"{FIT} -o t.json --prune", "fit takes no --prune"),
        (f"{FIT} -o t.json --check output.nothing", "line "),
        (f"{FIT} -o t.json --check false -n 1", "no label got a valid candidate"),
    ],
)
def test_a_fit_that_cannot_work_says_why(desk, line, problem):
    assert problem in desk.run(line, status=1).stderr
    assert not (desk.folder / "t.json").exists()


def test_options_override_a_tasks_and_a_changed_file_is_read_again(desk, fitted, tmp_path):
    task = json.loads((desk.folder / "task.json").read_text())
    task["request"]["chat"] = {"messages": [{"role": "system", "content": "Theirs"}]}
    (path := tmp_path / "task.json").write_text(json.dumps(task))
    assert [m.content for m in build_request("Go", task=path).chat.messages] == ["Theirs", "Go"]
    request = build_request("Go", task=path, system="Mine", n=2, regex="a")
    assert [m.content for m in request.chat.messages] == ["Mine", "Go"]
    assert (request.n, request.constraint.regex, len(request.examples)) == (2, "a", len(LABELS))
    path.write_text(json.dumps(task | {"version": 3}))
    with pytest.raises(CallError, match="has version 3"):
        build_request("Go", task=path)


def test_neither_http_nor_a_batch_line_can_name_a_file(desk, fitted):
    line = {"prompt": "Go", "task": str(desk.folder / "task.json")}
    with pytest.raises(HTTPError, match="400"):
        fetch(f"http://{desk.scripted.addresses['http']}/v1/completions", line)
    assert outcome_of(desk.scripted.client, {}, Item(1, options=line))["error"]["field"] == "task"
