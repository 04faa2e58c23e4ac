"""CSV, TSV and JSON Lines, as people save or type them."""

import random
import re
from contextlib import suppress

import pytest

from shortlist.errors import SetupError
from shortlist.workflows.items import Input, PromptTemplate, Reading


@pytest.fixture
def prompts(tmp_path):
    def prompts(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        items = Reading(Input(tmp_path / name, **options)).items()
        return [item.problem or item.options.get("prompt") for item in items]

    return prompts


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.txt"])
def test_in_a_single_column_a_line_is_one_cell(prompts, name):
    lines = ["Hello, world", '"Hello", she said', '"Hello" she said', "a;b|c\td", "Well,"]
    assert prompts(name, "\n".join(["prompt", *lines, '"a, ""b"""'])) == [*lines, 'a, "b"']


def test_a_quote_across_the_lines_of_a_one_column_tsv_is_refused_unless_excel_saved_it(prompts):
    problem, last = prompts("in.tsv", 'prompt\n"Open\nIt is 6"\nFine\n')
    assert problem.startswith("opens a quote that line 3 closes") and last == "Fine"
    assert prompts("in.tsv", 'prompt\r\n"two\nlines"\r\nFine\r\n') == ["two\nlines", "Fine"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"prompt": "a"},\n {"prompt": "b"}]', "one JSON array"),
        ('[{"prompt": "a"}, {"prompt": "b"}]', "one JSON array"),
        ('\ufeff\n[\n{"prompt": "a"}\n]', "one JSON array"),
        ('{\n  "prompt": "a"\n}', "indented JSON"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "is an xls workbook, or has a password"),
        (b"PK\x03\x04 half a download", "cannot read .* as an xlsx workbook"),
    ],
)
@pytest.mark.parametrize("name", ["in.json", "in"])
def test_a_file_of_another_kind_is_refused_once(prompts, name, text, cause):
    with pytest.raises(SetupError, match=cause):
        prompts(name, text)


def test_names_that_differ_only_in_case_are_never_mixed_up(prompts):
    exact, vague = PromptTemplate("{Note} {note}"), PromptTemplate("{NOTE}")
    line = '{"Note": "a", "note": "b"}'
    assert prompts("in.jsonl", line, template=exact) == ["a b"]
    assert prompts("in.csv", "Note,note\na,b", template=exact) == ["a b"]
    assert prompts("in.jsonl", line, template=vague) == ["has no 'NOTE'"]
    with pytest.raises(SetupError, match="needs one column 'note'"):
        prompts("in.csv", "Note,note\na,b", template=vague)


def test_a_prompt_column_may_be_a_key_of_json_lines(prompts):
    assert prompts("in.jsonl", '{"Text": "a", "stars": 5}', prompt_column="text") == ["a"]


def test_a_title_that_is_a_columns_name_is_not_the_header(prompts):
    assert prompts("in.csv", "Review\nShop,Review\nA,good", prompt_column="Review") == ["good"]


@pytest.mark.parametrize(("header", "kept"), [("prompt, Note", "a"), ("prompt,Note", " a")])
def test_the_header_shows_whether_a_space_belongs_to_the_delimiter(tmp_path, header, kept):
    (path := tmp_path / "in.csv").write_text(f"{header}\nGo, a")
    assert next(Reading(Input(path, keep=["Note"])).items()).kept == {"Note": kept}


@pytest.mark.parametrize(
    ("column", "lines"),
    [
        ("prompt", ["Prompt, friendly service", "Slow and rude", "Great"]),
        ("Review", ["Good, review", "b"]),
        ("Review", ["Good,review"]),
    ],
)
def test_a_single_column_keeps_a_first_row_that_has_its_name(prompts, column, lines):
    assert prompts("in.csv", "\n".join([column, *lines]), prompt_column=column) == lines


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("type,text\nreview,Great food\nreview,Awful", "['type', 'text']. If that line"),
        ("Shops\ntype;text\nquestion;Open?\n\nreview;Awful", "['type', 'text']"),
        (",type,text\n0,review,Great", "['type', 'text']"),
        ("type\nreview\nquestion", "['type']"),
        ("review\nGood, review\nBad, cold", "['review'], or a title and then ['Good', 'review']"),
        (",review\n0,Review\n1,Fine", "['review'], or a title"),
    ],
)
def test_a_row_of_data_is_never_taken_for_the_header(prompts, text, columns):
    with pytest.raises(SetupError, match=re.escape(columns)):
        prompts("in.csv", text, prompt_column="review")


@pytest.mark.parametrize(
    "text",
    [
        "Reviews\nShop,Review\nA,good",
        "Review,\nShop,Review\nA,good",
        "Reviews, March 2026\nShop,Review\nA,good",
        "Exported,2026-03-02\nShop,Review\nA,good",
        "Author,Ann,\nShop,Review,Day\nA,good,1",
        "All reviews\nReview\ngood",
        "Reviews\n\nReview\ngood",
        "March report,\n,\nShop,Review\nA,good",
        ",\nShop,Review\nA,good",
    ],
)
def test_a_title_may_stand_above_the_header(prompts, text):
    assert prompts("in.csv", text, prompt_column="Review") == ["good"]


def test_whatever_stands_above_the_header_the_rows_are_read_or_the_file_is_refused(prompts):
    chance, parts = random.Random(1), ["Shop", "My title", "1", *',,;\t" \n\n']
    for _ in range(500):
        above = "".join(chance.choices(parts, k=chance.randint(1, 8)))
        with suppress(SetupError):
            assert prompts("in.csv", f"{above}\nShop,prompt\nA,good") == ["good"], above


@pytest.mark.parametrize(
    "text", ['["a",\n"b"]', '{"items":[\n{"prompt": "a"},\n{"prompt": "b"}\n]}', '{"prompt":\n"a"}']
)
def test_one_json_value_over_several_lines_is_refused_once(prompts, text):
    with pytest.raises(SetupError, match="one JSON value over several lines"):
        prompts("in.json", text)


def test_a_first_line_that_was_cut_short_fails_alone(prompts):
    problem, good = prompts("in.jsonl", '{"prompt": "a",\n{"prompt": "b"}\n')
    assert problem.startswith("is not JSON") and good == "b"


def test_a_missing_prompt_fails_by_the_name_of_its_column(prompts):
    nothing = ["has nothing under 'Text'"]
    assert prompts("in.csv", "id,Text\n1, ", prompt_column="Text") == nothing
    assert prompts("in.jsonl", '{"Text": NaN}', prompt_column="Text") == nothing
    lines = '{"prompt": NaN}\n{"prompt": "NaN"}'
    assert prompts("in.jsonl", lines) == ["has no `prompt` or `messages`", "NaN"]


def test_an_encoding_that_needs_a_bom_is_refused_without_one(prompts):
    text = "prompt\nGo\n".encode("utf-16-le")
    with pytest.raises(SetupError, match=r"as utf-16: .*BOM.*; leave out --encoding"):
        prompts("in.csv", text, encoding="utf-16")
    assert prompts("in.csv", text) == ["Go"]
