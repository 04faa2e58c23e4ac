"""`shortlist review` through its socket: the order of rows, the labels, and what it can open."""

import csv
import json
import signal
from dataclasses import asdict
from pathlib import Path
from urllib.error import HTTPError

import pytest

from harness.servers import fetch
from shortlist.workflows.certify import Acceptance
from tests.support.trips import CITY, answering, travel_agent, trips, write_lines

TRUTH = {each["prompt"]: each["expected"] for each in trips()}


def right(item):
    return [[[city]] for city in TRUTH[item["text"]].values()]


def certify(desk, threshold):
    task = desk.task("task.json")
    task["certified"]["thresholds"] = [asdict(Acceptance(0.95, 59, threshold))]
    Path("task.json").write_text(json.dumps(task))


def records(name="out.jsonl"):
    return [*map(json.loads, Path(name).read_text().splitlines())]


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl"])
def test_the_rows_that_a_batch_marked_come_by_doubt_and_go_back_into_it(desk, start, output):
    desk.run("batch others.jsonl --task task.json --keep prompt -o all.jsonl")
    sureness = {each["kept"]["prompt"]: each["confidence"] for each in records("all.jsonl")}
    certify(desk, threshold := sorted(set(sureness.values()))[3])
    desk.run(batch := f"batch others.jsonl --task task.json --precision 95 -o {output}")
    review = start(f"{output} --task task.json")
    doubtful = sorted(each for each in sureness.values() if each < threshold)
    assert review.call("state")["needy"] == len(doubtful)
    for confidence in doubtful:
        item = review.next()
        assert item["confidence"] == sureness[item["text"]] == confidence
        assert all(field["known"][0]["confidence"] > 0.5 for field in item["fields"])
        review.accept(item)
    assert review.next() is None
    review.process.process.send_signal(signal.SIGINT)
    assert review.process.process.wait(30) == 0 and not [*Path().glob(".*")]
    assert review.process.log.endswith(flags := "--task task.json --reviewed out.labels.jsonl\n")
    assert f"{len(doubtful)} reviewed, 0 to review" in desk.run(f"{batch} {flags}").stderr


def test_from_no_labels_it_gives_examples_then_fits_and_at_last_certifies(desk, start):
    review = start("others.jsonl --schema schema.json --precision 90")
    first = review.next()
    assert len(first["fields"][0]["known"]) == 2 and review.call("state")["labels_lacking"] == 10
    for count in range(1, 41):
        item = review.next()
        if count > 20:
            assert json.loads(item["suggested"]) == TRUTH[item["text"]]
        review.accept(item, right(item))
        state = review.settled()
        assert state["has_task"] == (count >= 10) and not state["fit_error"]
    at_random = sum(each["picked"] == "at random" for each in review.labels)
    assert 29 <= at_random == state["quality"]["items"] and state["quality"]["exact"] == 1
    assert (state["is_certified"], state["needy"], review.next()) == (True, 0, None)
    assert len(desk.task("others.task.json")["request"]["examples"]) == 40
    assert "0 to review" in desk.run(state["next_step"][1].removeprefix("shortlist ")).stderr


def test_the_labels_that_count_as_random_do_not_depend_on_the_confidences(desk, start):
    """Otherwise, taking the doubtful rows out first would leave an easy sample."""
    samples = []
    for name, flags in (("a", "--task task.json"), ("b", "--schema schema.json --task new.json")):
        review = start(f"others.jsonl {flags} --labels {name}.jsonl")
        review.settled()
        for _ in range(20 if name == "a" else 0):
            review.accept(item := review.next(), right(item))
        sample = {each["prompt"] for each in review.labels if each["picked"] == "at random"}
        while samples and len(sample) < len(samples[0]):
            sample.add((item := review.next())["text"])
            review.call("skip", place=item["place"])
        samples.append(sample)
    assert samples[0] == samples[1] and 10 < len(samples[0]) < 20


def test_a_kill_a_second_tab_and_an_editor_lose_nothing(desk, start):
    Path("mine.jsonl").write_text(own := json.dumps(trips()[0] | {"by": "me"}), "utf-16")
    review = start(line := "others.jsonl --task task.json --labels mine.jsonl")
    item = review.next()
    review.accept(item, right(item))
    assert "Another tab has saved" in review.accept(item, right(item)[::-1])["problem"]
    second = review.accept(item, right(item)[::-1], overrules=True)
    assert [each["prompt"] for each in review.labels[1:]] == [item["text"]] * 2
    assert "another review is writing mine.jsonl" in desk.run(f"review {line}", status=1).stderr
    with Path("mine.jsonl").open("a") as file:
        file.write(typed := json.dumps(trips()[1]))
    assert review.call("undo", number=second["number"])["state"]["reviewed"] == 1
    review.process.process.kill()
    review.process.process.wait()
    kept, ours, added = Path("mine.jsonl").read_text().splitlines()
    assert (kept, added, json.loads(ours)["expected"]) == (own, typed, TRUTH[item["text"]])
    again = start(line)
    assert again.call("state")["reviewed"] == 1 and again.next()["text"] != item["text"]


def test_a_decision_that_cannot_be_written_is_not_taken(start):
    review = start("others.jsonl --task task.json")
    Path(".others.labels.jsonl.new").symlink_to("/dev/full")
    with pytest.raises(HTTPError, match="500") as refusal:
        review.accept(item := review.next())
    assert "cannot write others.labels.jsonl: No space" in refusal.value.read().decode()
    assert review.call("state")["reviewed"] == 0
    review.accept(item)
    assert len(review.labels) == 1


def test_only_the_secret_address_answers_and_a_senseless_call_harms_nothing(start):
    review = start("others.jsonl --task task.json")
    root, secret = review.url.removesuffix("/").rsplit("/", 1)
    assert root.startswith("http://127.0.0.1:") and len(secret) > 20
    for path in ("/", "/main.js", f"/{secret[:-1]}/", "/%C3%A9/state", f"/{secret}/../web.py"):
        for body in (None, {}):
            with pytest.raises(HTTPError, match="404"):
                fetch(root + path, body)
    for action, body in (("skip", {"place": -1}), ("skip", {"place": 99}), ("undo", {"x": 1})):
        with pytest.raises(HTTPError, match="400"):
            review.call(action, **body)
    assert review.next() and review.call("state")["skipped"] == 0


def test_an_output_with_no_prompts_takes_them_from_its_input(desk, start):
    desk.run("batch others.jsonl --schema schema.json -o out.csv", travel_agent(0.9))
    refusal = desk.run("review out.csv --schema schema.json", status=1).stderr
    assert "lacks the prompts (prompt); name the batch's input with --input" in refusal
    item = start("out.csv --schema schema.json --input others.jsonl").next()
    assert json.loads(item["suggested"]) == TRUTH[item["text"]]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("keep", ["n", "n,id"])
def test_an_input_that_has_changed_since_its_batch_is_refused(desk, start, output, keep):
    rows = [f"{n},{n}0,{text}\n" for n, text in enumerate(list(TRUTH)[:3])]
    Path("in.csv").write_text("".join(["id,n,prompt\n", *rows]))
    desk.run(f"batch in.csv --schema schema.json --keep {keep} -o {output}")
    line = f"{output} --schema schema.json --input in.csv"
    assert start(f"{line} --labels a.jsonl").next()
    Path("in.csv").write_text("".join(["id,n,prompt\n", *rows[::-1]]))
    assert "line 2 of in.csv is not what the batch" in desk.run(f"review {line}", status=1).stderr


def test_the_page_is_never_more_lenient_than_the_batch(desk, start):
    desk.run("batch others.jsonl --task task.json --precision 99 -o strict.csv")
    assert start("strict.csv --task task.json --precision 90").settled()["needy"] == 42
    desk.run("batch others.jsonl --task task.json --keep prompt --system Lie -o other.jsonl")
    before = desk.calls()
    assert start("other.jsonl --task task.json --precision 90").settled()["needy"] == 0
    assert desk.calls() - before == 42


def test_under_a_threshold_no_decision_counts_as_random(desk, start):
    certify(desk, 1.0)
    review = start("others.jsonl --task task.json")
    while item := review.next():
        review.accept(item)
    assert [each["picked"] for each in review.labels] == ["for doubt"] * 42


def test_a_fit_starts_from_the_task_as_it_is_now_and_never_runs_unasked(desk, start):
    write_lines(Path("mine.jsonl"), trips()[50:])
    review = start("others.jsonl --task task.json --labels mine.jsonl")
    assert review.settled() and len(desk.task("task.json")["request"]["examples"]) == 30
    write_lines(Path("more.jsonl"), trips()[30:35])
    desk.run("fit more.jsonl --task task.json --sample-below 0 -o task.json")
    review.call("fit")
    assert review.settled() and len(desk.task("task.json")["request"]["examples"]) == 57


def test_a_fit_that_would_leave_more_to_review_is_not_taken(desk, start):
    certify(desk, 0.0)  # A fit of these labels finds no threshold.
    before = desk.task("task.json")
    write_lines(Path("mine.jsonl"), [trips()[30] | {"picked": "for doubt"}])
    review = start("others.jsonl --task task.json --labels mine.jsonl")
    review.call("fit")
    assert "present task stays" in review.settled()["fit_note"] and desk.task("task.json") == before
    write_lines(Path("mine.jsonl"), [trips()[30]])  # A typical label is evidence about the task.
    review.call("fit")
    assert not review.settled()["is_certified"]


def test_a_task_that_the_page_made_goes_on_growing_after_a_restart(desk, start):
    for labels, name in ((10, "a.jsonl"), (20, "b.jsonl")):
        write_lines(Path(name), trips()[:labels])
        start(f"others.jsonl --schema schema.json --task new.json --labels {name}").settled()
        assert len(desk.task("new.json")["request"]["examples"]) == labels


def test_a_fit_keeps_the_model_where_a_reader_would_do_worse(desk, start):
    moods = {f"{n * 7919 % 997}": ("up", "down")[n * n % 7 % 2] for n in range(30)}
    write_lines(Path("moods.jsonl"), [{"prompt": k, "expected": v} for k, v in moods.items()])
    desk.scripted.model.script = answering(lambda text: {moods.get(text, "up"): 1})
    review = start("others.jsonl --choice up --choice down --shots 0 --labels moods.jsonl")
    assert review.settled()["quality"]["exact"] == 1


def test_a_record_that_was_edited_out_of_shape_still_shows_its_value(desk, start):
    desk.run("batch others.jsonl --schema schema.json --keep prompt -o out.jsonl")
    damage = [{"warnings": None}, {"top": 1}, {"error": "bad"}, {"fields": [{}]}]
    value = {"from": "fly", "to": "fly"}
    lines = (each | more | {"value": value} for each, more in zip(records(), damage, strict=False))
    write_lines(Path("out.jsonl"), [*lines])
    review = start("out.jsonl --schema schema.json")
    for _ in damage:
        item = review.next()
        assert json.loads(item["suggested"]) == value
        review.call("skip", place=item["place"])


def test_an_encoding_is_for_the_documents_and_not_for_our_own_files(desk, start):
    Path("a.txt").write_bytes("fly from Århus to Rome".encode("cp1252"))
    desk.run("extract a.txt --schema schema.json --encoding cp1252 -o out.jsonl")
    review = start(line := "out.jsonl --schema schema.json --encoding cp1252")
    assert "number" in review.accept(review.next())
    Path("b.jsonl").write_bytes(Path("out.labels.jsonl").read_bytes())
    assert start(f"{line} --labels b.jsonl").call("state")["reviewed"] == 1


def test_rows_that_were_done_in_a_spreadsheet_become_labels_and_edits_are_shown(desk, start):
    desk.run("batch others.jsonl --task task.json --precision 95 -o out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"from": row["to"]} for row in csv.DictReader(file)]
    rows[0]["review"] = "done"
    with Path("out.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    review = start("out.csv --task task.json")
    assert [each["expected"]["from"] for each in review.labels] == [rows[0]["to"]]
    origin, destination = (field["rows"] for field in review.next()["fields"])
    assert origin == destination


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_an_extraction_is_corrected_and_its_passages_train_a_task(desk, start, output):
    cities = {"type": "array", "items": CITY}
    schema = {"type": "object", "properties": {"to": cities}, "required": ["to"]}
    Path("to.json").write_text(json.dumps(schema))
    passages = [f"{each['prompt']}. {'Ah well. ' * 70}" for each in trips()[:12]]
    Path("trips.txt").write_text(text := "\n\n".join(passages))
    nothing = answering(lambda _: {'{"to": ["Ah"]}': 1})
    desk.run(f"extract trips.txt --schema to.json --piece-tokens 1000 -n 1 -o {output}", nothing)
    review = start(f"{output} --schema to.json")
    item = review.next()
    assert (item["text"], item["fields"][0]["rows"]) == (text, [["Ah"]])
    assert "problem" in review.accept(item, [[["Paris"]]])
    review.accept(item, [[["Oslo"], [""], ["Rome"]]])
    label = {"file": "trips.txt", "expected": {"to": ["Oslo", "Rome"]}, "picked": "at random"}
    assert review.labels == [label]
    review.call("fit")
    assert not review.settled()["fit_error"]
    examples = desk.task("out.task.json")["request"]["examples"]
    wanted = [[city for city in ("Oslo", "Rome") if city in each] for each in passages]
    assert [json.loads(each["output"])["to"] for each in examples] == wanted
    desk.run("fit out.labels.jsonl --schema to.json --sample-below 0 -o again.json")
    assert desk.task("again.json")["request"] == desk.task("out.task.json")["request"]


def test_a_fit_that_fails_says_why_and_labelling_goes_on(start):
    review = start("others.jsonl --task task.json --prune")
    review.call("fit")
    assert "fit takes no --prune" in review.settled()["fit_error"]
    review.accept(item := review.next(), right(item))
    assert len(review.labels) == 1


@pytest.mark.slow
def test_a_hundred_thousand_rows_stay_out_of_the_page(desk, start):
    desk.run("batch others.jsonl --schema schema.json --keep prompt -o out.jsonl")
    record = records()[0]
    lines = (
        record
        | {"line": n, "kept": {"prompt": f"from A{n} to B"}, "confidence": 1 / (1 + n % 7919)}
        for n in range(100_000)
    )
    write_lines(Path("big.jsonl"), lines)
    reply = fetch(start("big.jsonl --schema schema.json").url + "next", {})
    assert len(reply) < 2000 and json.loads(reply)["state"]["rows"] == 100_000


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("others.jsonl", "say what an answer looks like"),
        ("others.jsonl --task typo.json", "typo.json does not exist yet"),
        (". --task task.json", "give what `shortlist extract` made of them"),
        ("others.jsonl --task task.json --labels others.jsonl", "is an input too"),
        ("others.jsonl --task task.json --labels a.csv", "takes a .jsonl file"),
        ("others.jsonl --task task.json --labels no/a.jsonl", "cannot write no/a.jsonl"),
        ("others.jsonl --task task.json --labels bad.jsonl", "bad.jsonl: line 1 has no `expected`"),
        ("others.jsonl --task task.json --input labels.jsonl", "--input is for a batch's output"),
        ("others.jsonl --task task.json --raw", "review takes no --raw"),
        ("bad.jsonl --task task.json", "bad.jsonl has nothing to review"),
    ],
)
def test_what_cannot_be_reviewed_is_refused_with_its_cause(desk, line, problem):
    write_lines(Path("bad.jsonl"), [{"prompt": "Go", "n": 2}])
    assert problem in desk.run(f"review {line}", status=1).stderr
