"""From labels to a marked batch, through a person's corrections, and back into the task."""

import csv
import json
import random
import shlex
from dataclasses import asdict
from pathlib import Path

import openpyxl
import pytest

from shortlist.workflows.calls import rounded_down
from shortlist.workflows.certify import Acceptance, certified
from tests.support.scripted import scripted_server
from tests.support.tools import run
from tests.support.trips import ASKING, Desk, trips, write_lines

LABELS, OTHERS = trips()[:30], trips()[30:42]
QUICK = "--sample-below 0"
BATCH = "batch in.csv --task task.json"
OUTPUTS = pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl"])


def write_table(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def rows_of(path):
    """With a column for each field, whatever the format."""
    if path.endswith(".xlsx"):
        names, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        if path.endswith(".csv"):
            return list(csv.DictReader(file))
        return [each | each.get("value", {}) for each in map(json.loads, file)]


def swapped(label):
    return label | {"expected": {"from": label["expected"]["to"], "to": label["expected"]["from"]}}


@pytest.fixture(scope="module")
def scripted():
    with scripted_server(template=ASKING) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def first_task(scripted, tmp_path_factory):
    """Its prompts are from a column with the name of the batch's own, `review`."""
    desk = Desk(scripted, tmp_path_factory.mktemp("loop"), [], [])
    write_table(desk.folder / "a.csv", [{"Review": e["prompt"]} | e["expected"] for e in LABELS])
    desk.run(f"fit a.csv --schema schema.json --prompt-column review {QUICK} -o task.json")
    return desk.task("task.json")


@pytest.fixture
def desk(scripted, first_task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.json").write_text(json.dumps(first_task))
    write_table("in.csv", [{"id": at, "Review": e["prompt"]} for at, e in enumerate(OTHERS)])
    return Desk(scripted, tmp_path, LABELS, OTHERS)


def certify(desk, threshold):
    task = desk.task("task.json")
    task["certified"]["thresholds"] = [asdict(Acceptance(0.95, 59, threshold))]
    Path("task.json").write_text(json.dumps(task))


def test_several_files_are_one_set_and_a_named_column_is_for_those_that_have_it(desk):
    rows = [{"Text": e["prompt"], "Truth": json.dumps(e["expected"])} for e in LABELS[:8]]
    write_table("a.csv", rows)
    write_lines(
        Path("b.jsonl"), [{"text": e["prompt"], "truth": e["expected"]} for e in LABELS[8:12]]
    )
    write_lines(Path("c.jsonl"), [swapped(LABELS[0]), *LABELS[12:14]])
    line = "a.csv b.jsonl c.jsonl --prompt-column text --expected-column truth"
    done = desk.run(f"fit {line} --schema schema.json {QUICK} -o all.json")
    assert "line 1 of c.jsonl replaces line 2 of a.csv" in done.stderr
    examples = desk.task("all.json")["request"]["examples"]
    wanted = [*LABELS[1:12], swapped(LABELS[0]), *LABELS[12:14]]
    assert [json.loads(each["output"]) for each in examples] == [e["expected"] for e in wanted]
    report = json.loads(desk.run(f"eval {line} --task task.json --json").stdout)
    assert report["items"] == 15 and report["mistakes"][0]["place"] == "line 1 of c.jsonl"


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--expected-column truth", "no column 'truth' in labels.jsonl or others.jsonl"),
        ("--prompt-column text", "labels.jsonl: line 1 has no 'text'"),
    ],
)
def test_a_column_that_no_file_has_is_refused(desk, flag, problem):
    line = f"eval labels.jsonl others.jsonl --schema schema.json {flag}"
    assert problem in desk.run(line, status=1).stderr


def test_the_bad_labels_of_all_files_are_listed_at_once(desk):
    write_table(
        "a.csv", [{"prompt": "fly", "from": f"\x1b[2J\n{n}", "to": "fly"} for n in range(5)]
    )
    write_lines(Path("b.jsonl"), [LABELS[0], {"prompt": "Go"}])
    first, *faults = desk.run(
        "fit a.csv b.jsonl --task task.json -o t", status=1
    ).stderr.splitlines()
    assert first == "error: 6 labels need mending:" and "\x1b" not in "".join(faults)
    places = [f"  a.csv: line {line} " for line in range(2, 12, 2)] + ["  b.jsonl: line 2 "]
    assert [fault[: len(place)] for fault, place in zip(faults, places, strict=True)] == places


def test_a_task_remembers_its_template_through_a_refit_and_still_takes_whole_prompts(desk):
    def split(label):
        return dict(zip(("First", "Rest"), label["prompt"].split(" ", 1), strict=True))

    write_table("a.csv", [split(e) | e["expected"] for e in LABELS])
    write_table("in.csv", [split(e) for e in OTHERS])
    line = f"fit a.csv --schema schema.json {QUICK} -o task.json --prompt-template"
    desk.run(line, words=["{first} {rest}"])
    desk.run(f"fit labels.jsonl --task task.json {QUICK} -o task.json")
    for name in ("in.csv", "others.jsonl"):
        desk.run(f"batch {name} --task task.json -o out.jsonl --overwrite")
        assert [row["value"] for row in rows_of("out.jsonl")] == [e["expected"] for e in OTHERS]
    write_table("in.csv", [{"First": "fly"}])
    assert "template is '{first} {rest}'" in desk.run(f"{BATCH} -o o.csv", status=1).stderr


@OUTPUTS
def test_rows_below_the_threshold_and_failures_are_marked(desk, output):
    desk.run(f"{BATCH} -o plain.jsonl")
    exact = [row["scores"]["probability"] for row in rows_of("plain.jsonl")]
    threshold = certified([(each, each > sorted(exact)[4]) for each in exact * 30], 0.9).threshold
    certify(desk, threshold)
    Path("in.csv").write_text(f"{Path('in.csv').read_text()}12,\n")
    said = desk.run(f"{BATCH} -o {output} --precision 95").stderr
    marks = ["yes" if each < threshold else "no" for each in exact]
    assert [row["review"] for row in rows_of(output)] == [*marks, "yes"] and len(set(marks)) == 2
    assert f"{marks.count('yes') + 1} to review, {marks.count('no')} accepted at 95%" in said
    assert f"shortlist review {output} --task task.json --precision 95" in said
    assert desk.run(f"{BATCH} -o {output} --precision 0.93").stderr.endswith(said.split("\n", 2)[2])
    certify(desk, 0.0)
    assert "--precision changed" in desk.run(f"{BATCH} -o {output} --precision 95", status=1).stderr


def test_a_written_confidence_is_on_the_same_side_of_any_threshold():
    rng = random.Random(0)
    for _ in range(300):
        low = rng.choice([rng.random(), 1 - rng.random() ** 20, rng.random() ** 20])
        threshold = certified([(low, False)] * 200 + [(2.0, True)] * 100, 0.9).threshold
        for step in (0, 1e-15, 1e-9, 1e-5, -1e-15, -1e-9, -1e-5):
            exact = min(1.0, threshold * (1 + step))
            assert (rounded_down(exact) >= threshold) == (exact >= threshold)
            assert rounded_down(exact) == pytest.approx(exact, rel=1e-3)


def test_with_too_few_labels_every_row_is_marked_and_the_lack_is_counted(desk):
    said = desk.run(f"{BATCH} -o out.csv --precision 95").stderr
    assert "To promise 95%, the task needs about 29 more labels" in said and "12 to review." in said
    assert {row["review"] for row in rows_of("out.csv")} == {"yes"}


def test_a_line_with_options_of_its_own_is_never_accepted(desk):
    certify(desk, 0.0)
    line = {"prompt": OTHERS[0]["prompt"]}
    write_lines(Path("in.jsonl"), [line, line | {"system": "Be wrong"}])
    desk.run("batch in.jsonl --task task.json -o out.jsonl --precision 95")
    assert [row["review"] for row in rows_of("out.jsonl")] == ["no", "yes"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("batch in.csv --schema schema.json --precision 95 -o o", "--precision needs a --task"),
        (f"{BATCH} --precision 95 -n 2 -o o", "so it takes no -n"),
        (f"{BATCH} --precision 99.9 -o o", "at most 99%"),
        (f"{BATCH} --overwrite --retry-failed -o o", "give one"),
        (f"{BATCH} --overwrite -o task.json", "task.json is an input too"),
        (f"{BATCH} --overwrite --reviewed labels.jsonl -o labels.jsonl", "is an input too"),
    ],
)
def test_what_cannot_work_is_refused(desk, line, problem):
    assert problem in desk.run(line, status=1).stderr


def test_only_rows_that_are_done_are_labels_and_they_teach_without_being_measured(desk):
    desk.run(f"{BATCH} -o out.csv --precision 95")
    refit = f"fit out.csv --task task.json {QUICK} -o task.json --json"
    assert "write `done` there" in desk.run(refit, status=1).stderr
    rows = rows_of("out.csv")
    rows[0] |= {"review": "Done ", "from": rows[0]["to"], "to": rows[0]["from"]}
    rows[1]["review"] = "checked"
    write_table("out.csv", rows)
    assert "line 3 has 'checked' under 'review'" in desk.run(refit, status=1).stderr
    rows[1]["review"] = "done"
    write_table("out.csv", rows)
    for line in (refit, refit.replace("out.csv", "")):  # The task remembers which they were.
        done = desk.run(line)
        report, examples = json.loads(done.stdout), desk.task("task.json")["request"]["examples"]
        assert (report["items"], report["acceptance_items"], len(examples)) == (30, 30, 32)
        assert json.loads(examples[30]["output"]) == swapped(OTHERS[0])["expected"]
        assert report["methods"]["ranker"]["exact_match"]["value"] == 1
        assert "2 of the labels are for rows that were in doubt" in done.stderr


def test_doubtful_labels_alone_are_measured_with_a_warning_and_certify_nothing(desk):
    write_lines(Path("hard.jsonl"), [each | {"picked": "for doubt"} for each in trips()[30:]])
    for line in ("eval hard.jsonl", f"fit hard.jsonl --schema schema.json {QUICK} -o t.json"):
        done = desk.run(f"{line} --json" + " --task task.json" * line.startswith("eval"))
        report = json.loads(done.stdout)
        assert (report["items"], report["acceptance_items"]) == (42, 0)
        assert "may be too low" in done.stderr
    line = "eval hard.jsonl --task task.json --certify"
    assert "because it was in doubt" in desk.run(line, status=1).stderr
    both = desk.run("eval hard.jsonl others.jsonl --task task.json --json")
    assert json.loads(both.stdout)["items"] == len(OTHERS)


@OUTPUTS
def test_a_rerun_takes_peoples_answers_and_after_a_refit_redoes_only_the_rest(desk, output):
    line = f"{BATCH} -o {output} --precision 90"
    desk.run(line)
    write_lines(Path("mine.jsonl"), [swapped(OTHERS[3])])

    def calls_for(more):
        before = desk.calls()
        said = desk.run(f"{line} {more}").stderr
        rows = rows_of(output)
        assert [row["review"] == "done" for row in rows] == [at == 3 for at in range(12)]
        assert rows[3]["from"] == OTHERS[3]["expected"]["to"] and "1 reviewed, " in said
        assert "keeps answers" not in said and "fingerprint" not in said
        return desk.calls() - before

    assert calls_for("--reviewed mine.jsonl") == calls_for("") == 0
    desk.run(f"fit mine.jsonl --task task.json {QUICK} -o task.json")
    assert "add --reviewed LABELS" in desk.run(line, status=1).stderr
    assert calls_for("--reviewed labels.jsonl") == 11  # The earlier decision stays.
    assert calls_for("--reviewed mine.jsonl") == 0
    desk.run(f"{line} --overwrite")
    assert "done" not in [row["review"] for row in rows_of(output)]


def test_a_reviewed_spreadsheet_gives_its_answers_to_a_new_output(desk):
    desk.run(f"{BATCH} -o out.xlsx --precision 95")
    book = openpyxl.load_workbook("out.xlsx")
    assert [cell.value for cell in book.active[1]][:5] == [
        "id",
        "input.Review",
        "from",
        "to",
        "review",
    ]
    book.active["C2"], book.active["E2"] = book.active["D2"].value, "done"
    book.save("out.xlsx")
    line = f"{BATCH} --precision 95 --reviewed out.xlsx -o"
    assert "another program has saved it" in desk.run(f"{line} out.xlsx", status=1).stderr
    desk.run(f"{line} new.csv")
    first = rows_of("new.csv")[0]
    assert (first["from"], first["review"]) == (OTHERS[0]["expected"]["to"], "done")
    desk.run(f"{BATCH} -o out.xlsx --overwrite")
    assert "review" not in rows_of("out.xlsx")[0]


def test_marks_still_count_if_the_header_is_put_in_capitals(desk):
    desk.run("batch others.jsonl --task task.json -o out.csv --precision 95")
    write_table("out.csv", [{k.upper(): v for k, v in row.items()} for row in rows_of("out.csv")])
    assert "write `done` there" in desk.run("eval out.csv --task task.json", status=1).stderr


def test_a_users_own_column_named_review_is_no_mark(desk):
    write_table("in.csv", [{"review": each["prompt"]} for each in OTHERS])
    desk.run(f"{BATCH} -o out.csv --keep review")
    assert json.loads(desk.run("eval out.csv --task task.json --json").stdout)["items"] == 12


def test_an_encoding_for_one_file_does_not_garble_the_others(desk):
    header, row = "prompt,from,to\n", "from Århus to {0},Århus,{0}\n"
    Path("a.csv").write_bytes((header + row.format("Rome")).encode("cp1252"))
    Path("b.csv").write_text(header + row.format("Bern"), "utf-8-sig")
    Path("c.jsonl").write_text('{"prompt": "Å", "expected": {"from": "Å", "to": "Å"}}', "utf-8")
    desk.run(f"fit a.csv b.csv c.jsonl --encoding cp1252 --task task.json {QUICK} -o t.json")
    assert all("Å" in each["input"] for each in desk.task("t.json")["request"]["examples"][30:])


@OUTPUTS
@pytest.mark.parametrize("way", ["--retry-failed", "--reviewed labels.jsonl"])
def test_no_mark_outlives_its_threshold(desk, output, way):
    desk.run(f"{BATCH} -o {output} --precision 90")
    assert {row["review"] for row in rows_of(output)} == {"no"}
    assert "12 to review" in desk.run(f"{BATCH} -o {output} --precision 99 {way}").stderr


def test_an_old_mark_does_not_stand_in_for_an_answer_that_now_fails(desk):
    desk.run(line := f"{BATCH} -o out.csv --precision 90")
    task = desk.task("task.json")
    task["request"] |= {"checks": ["false"], "n": 1}
    Path("task.json").write_text(json.dumps(task))
    assert "12 failed" in desk.run(f"{line} --reviewed labels.jsonl", status=3).stderr
    assert {row["review"] for row in rows_of("out.csv")} == {"yes"}


def test_a_record_that_was_given_an_expected_is_never_redone(desk):
    desk.run(f"{BATCH} -o out.jsonl --precision 90")
    first, *others = Path("out.jsonl").read_text().splitlines(keepends=True)
    corrected = json.dumps(json.loads(first) | {"expected": swapped(OTHERS[0])["expected"]})
    Path("out.jsonl").write_text("".join([f"{corrected}\n", *others]))
    desk.run(f"{BATCH} -o out.jsonl --precision 99 --reviewed labels.jsonl")
    assert Path("out.jsonl").read_text().startswith(corrected)


@pytest.mark.parametrize(("precision", "measured"), [(95, 42), (90, 30)])
def test_rows_that_are_all_done_are_typical_only_if_all_were_marked(desk, precision, measured):
    """With a threshold, the file may be what was left when the sure rows were deleted."""
    desk.run(f"{BATCH} -o out.csv --precision {precision}")
    write_table("out.csv", [row | {"review": "done"} for row in rows_of("out.csv")])
    done = desk.run(f"fit out.csv --task task.json {QUICK} -o task.json --json")
    assert json.loads(done.stdout)["acceptance_items"] == measured


def test_the_pages_labels_have_whole_prompts_under_any_template(desk):
    template = ["--prompt-template", "Trip: {prompt}"]
    label = OTHERS[0] | {"prompt": f"Trip: {OTHERS[0]['prompt']}", "picked": "for doubt"}
    write_lines(Path("mine.jsonl"), [label])
    line = "batch others.jsonl --task task.json -o out.jsonl --reviewed mine.jsonl"
    assert "1 reviewed" in desk.run(line, words=template).stderr
    assert "1 answered" in desk.run("batch mine.jsonl --task task.json -o again.jsonl").stderr


def test_the_task_and_whole_prompts_may_both_come_through_pipes(desk):
    batch = shlex.join(["shortlist", *desk.arguments("batch - -o -")])
    done = run("bash", "-c", f"cat others.jsonl | {batch} --task <(cat task.json)")
    assert "12 answered and 0 failed" in done.stderr


def test_a_first_line_of_messages_does_not_lose_the_other_lines_prompts(desk):
    chat = {"messages": [{"role": "user", "content": OTHERS[0]["prompt"]}]}
    write_lines(Path("in.jsonl"), [chat, OTHERS[1]])
    desk.run("batch in.jsonl --task task.json -o out.jsonl --precision 90")
    assert rows_of("out.jsonl")[1]["kept"] == {"prompt": OTHERS[1]["prompt"]}
