"""From a spreadsheet's rows to a spreadsheet's."""

import codecs
import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.errors import SetupError
from shortlist.workflows.batch import Redo, open_output
from shortlist.workflows.calls import in_order
from shortlist.workflows.columns import AnswerColumns, constraint_of
from shortlist.workflows.items import Input, Item, PromptTemplate, Reading
from shortlist.workflows.records import JsonLines, Stamp, Stamper
from shortlist.workflows.spreadsheet import Spreadsheet
from tests.support.batches import numbered
from tests.support.scripted import saying

TEMPLATE = ("--prompt-template", "Review of {Shop}: {Note}")
OURS = ["confidence", "seed", "error", "warnings", "rest", "prompt_date"]
OURS += ["line", "fingerprint", "digest"]
STAMP, STAMPER = Stamp("0", {}), Stamper({}, {})
FAILURE = {"error": {"code": "INTERNAL", "message": "a fault"}}


def an_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def answer(value):
    return {"value": value, "seed": 1, "confidence": 1.0, "fingerprint": "f"}


def sheet(delimiter=","):
    return Spreadsheet(delimiter, True, ["Note"], AnswerColumns(None))


def items(tmp_path, name, text, template=None, **options):
    (tmp_path / name).write_text(text)
    input = Input(tmp_path / name, template=template and PromptTemplate(template), **options)
    return list(Reading(input).items())


def test_each_field_gets_a_column_between_those_kept_and_ours(files, scripted):
    value = {"shop": "=1+1", "seed": -3, "at": {"city": "東京"}, "tags": ["a"]}
    text, number = {"type": "string"}, {"type": "integer"}
    schema = an_object(shop=text, seed=number, at=an_object(city=text), tags={"type": "array"})
    scripted.model.script = saying({json.dumps(value, ensure_ascii=False): 1})
    files.output, files.format = files.folder / "out.csv", ("--schema", json.dumps(schema))
    rows = 'Reviews\n\nShop;Note;No., as typed\n@Café;"Good;\n""very""";007\nB;x;1;too many\n'
    files.run("in.csv", rows, *TEMPLATE, "--keep", "shop,note", "--keep", "No., as typed")
    good, bad = files.rows()
    assert files.output.read_bytes().startswith(codecs.BOM_UTF8)
    expected = {"Shop": "'@Café", "Note": 'Good;\n"very"', "No., as typed": "007"}
    expected |= {"value.shop": "'=1+1", "value.seed": "-3", "at.city": "東京", "tags": '["a"]'}
    assert list(good) == [*expected, *OURS] and expected.items() < good.items()
    assert float(good["confidence"]) > 0.9 and (good["seed"], good["error"]) == ("1", "")
    assert (good["rest"], good["line"], good["digest"][:3]) == ("", "4", "v2-")
    assert (bad["Shop"], bad["tags"], bad["confidence"]) == ("B", "", "")
    assert bad["error"] == "BAD_LINE: line 6 has 4 cells, not 3"


def test_runners_up_get_columns_and_what_has_none_is_not_lost(files, scripted):
    scripted.model.script = saying({"a": 3, "b": 1})
    template = json.dumps({"format": "{word}", "slots": {"word": {"choices": ["a", "b"]}}})
    files.output, files.format = "-", ("--template", template, "--output-format", "tsv")
    lines = '{"id": 7, "prompt": "Go"}\n{"prompt": "Go", "schema": {"const": {"other": 1}}}'
    written = files.run("-", lines, "-n", 32, "--top", 3, "--distinct").stdout
    listed, own = csv.DictReader(io.StringIO(written[1:]), delimiter="\t")
    assert [listed[name] for name in ("id", "word", "word 2", "word 3")] == ["7", "a", "b", ""]
    assert (own["word"], own["rest"]) == ("", '{"other": 1}')


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        ({"type": "array"}, ["value"]),
        ({"anyOf": [an_object(a={}), an_object(b={}, a={})]}, ["a", "b"]),
        (an_object(a={"anyOf": [an_object(b={}), {"type": "null"}]}), ["a.b"]),
        (an_object(a={"anyOf": [an_object(b={}), {"type": "string"}]}), ["a"]),
        (an_object(a={}, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), ["a", "next"]),
    ],
)
def test_the_columns_of_a_schema(schema, fields):
    assert AnswerColumns(constraint_of({"schema": schema})).names == fields


CELLS = st.text('=+-@\uff1d\t\r\n ",;1aé\0', max_size=5)


@settings(max_examples=300)
@given(CELLS)
def test_no_cell_is_a_formula_and_none_loses_text(text):
    data = sheet().encode(Item(1, text, kept={"Note": text}), STAMP, answer(text)).data
    (row,) = csv.reader(io.StringIO(data.decode(), newline=""), strict=True)
    assert row[0] == row[1] == row[2] in (text, f"'{text}")
    if row[0].strip().startswith(tuple("=+-@\uff1d")) or row[0].startswith(tuple("\t\r")):
        assert float(row[0].replace(",", "")) < 0


@pytest.mark.parametrize("format", [JsonLines(), sheet(), sheet("\t")], ids=["jsonl", "csv", "tsv"])
def test_a_kill_at_any_byte_resumes_to_the_same_file(tmp_path, format):
    path, notes = tmp_path / "out", ['é\r\n"a",\n', "", "=\n"]

    def run():
        with open_output(path, format) as output:
            all = (Item(line, note, kept={"Note": note}) for line, note in enumerate(notes, 1))
            for item in output.resume(all, STAMPER, Redo()):
                output.add(item, answer(item.id) if item.id else FAILURE)
        assert (output.tally.records, output.tally.errors) == (3, 1)
        return path.read_bytes()

    whole = run()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        assert run() == whole
    for edited in (whole.replace(b'"=', b"=").replace(b"\"'=", b"="), whole + b"x", b"a,b\n", b"a"):
        path.write_bytes(edited)
        with pytest.raises(SetupError, match="cannot resume"):
            run()
        assert path.read_bytes() == edited


def test_a_template_takes_names_and_cells_as_text(tmp_path):
    template = "{{{Order No.}}} { a:b } {order no.}"
    (row,) = items(tmp_path, "in.csv", 'A:B,Order No.\n"{Order No.}",\\1 ', template)
    good, bad = items(tmp_path, "in", '{"a:b": [1.50], "Order No.": null, "n": 0}\n{}', template)
    assert (row.options, good.options) == (
        {"prompt": "{\\1} {Order No.} \\1"},
        {"prompt": "{} [1.50] "},
    )
    assert bad.problem == "has no 'Order No.'"


@pytest.mark.parametrize(
    ("template", "keep", "cause"),
    [
        ("Review", (), "names no column"),
        ('{Shop} {"a": {}', (), "lone { at character 8"),
        ("{Shop} {Noet}", (), r"needs one column 'noet'; it has \['shop', 'note'\]"),
        ("{Shop}", ["Date"], "needs one column 'date'"),
    ],
)
def test_a_mistake_in_a_name_is_one_error(tmp_path, template, keep, cause):
    with pytest.raises(SetupError, match=cause):
        items(tmp_path, "in.csv", "Title\nShop,Note\na,b", template, keep=keep)


def test_tsv_is_read_as_typed_or_as_a_spreadsheet_quotes_it(tmp_path):
    typed = ['"Hello" she said', '"Open\n', 'It is 6"', "Fine"]
    quoted = ['"""Hello"" she said"', '"two\nlines"', '"a\ttab"']
    text = "id\tprompt\n" + "".join(f"{at}\t{cell}\n" for at, cell in enumerate(typed + quoted))
    filled = (item for item in items(tmp_path, "in.tsv", text) if not item.is_blank)
    prompts = [item.options["prompt"] for item in filled]
    assert prompts == [*map(str.strip, typed), '"Hello" she said', "two\nlines", "a\ttab"]
    alone = items(tmp_path, "in.tsv", 'prompt\n"Hello" she said\nHello, world')
    assert [item.options["prompt"] for item in alone] == ['"Hello" she said', "Hello, world"]


def test_a_json_lines_keys_are_found_as_columns_are(tmp_path):
    line = '{"ID": 7, "Sku": "k", "Note": "x"}'
    ids = [items(tmp_path, "in", line, "{note}", id_column=name)[0].id for name in (None, "sku")]
    assert ids == [7, "k"]
    with pytest.raises(SetupError, match=r"no line of .* has 'Date'"):
        Input(tmp_path / "in", template=PromptTemplate("{note}"), keep=["sku,Date"]).count()


def test_a_lines_own_n_and_top_count(command, scripted):
    scripted.model.script = saying({"a": 3, "b": 1})
    line = {"prompt": "Go", "n": 32, "top": 2, "distinct": True, "method": "vote", "seed": 1}
    (row,) = command.batch(json.dumps(line), output="out.csv").rows
    assert (row["value"], row["rest"]) == ("a", '["a", "b"]')
    assert float(row["confidence"]) == pytest.approx(3 / 4, abs=1e-4)


@pytest.mark.slow
def test_rows_are_written_resumed_and_redone_in_constant_memory(tmp_path):
    def peak(count):
        (file := tmp_path / "in.jsonl").write_text(numbered(count))
        (path := tmp_path / "out.csv").unlink(missing_ok=True)
        tracemalloc.start()
        for retry, work in enumerate(
            [lambda item: answer(1) if item.id % 9 else FAILURE, lambda _: answer(2)]
        ):
            with open_output(path, sheet()) as output:
                todo = output.resume(Reading(Input(file)).items(), STAMPER, Redo(failed=retry))
                for item, outcome in in_order(work, todo, 4):
                    output.add(item, outcome)
                output.finish()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (output.tally.records, output.tally.errors) == (count, 0)
        return most

    # The interpreter's own tables grow now and then. Growth with the rows would show in every try.
    assert any(peak(6000) < peak(500) + 100_000 for _ in range(3))
