"""The date and the caller's own arguments reach the chat template, through each way in."""

import csv
import json
from dataclasses import replace
from datetime import UTC, date, datetime
from urllib.error import HTTPError

import pytest

from shortlist.runtime.model import ServedModel
from shortlist_client import CallError
from tests.support.scripted import VOCABULARY, logits_for, saying, scripted_server
from tests.support.strict import strictly
from tests.support.templates import LIKE_GRANITE, LIKE_SMOLLM3
from tests.support.tools import shortlist

DOCUMENTS = [{"title": "Hours", "text": "We open at nine."}]
ASKED = [{"role": "user", "content": "When?"}]


@pytest.fixture(scope="module")
def granite():
    with scripted_server(template=LIKE_GRANITE, script=saying({"a": 1})) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def smol():
    with scripted_server(template=LIKE_SMOLLM3, script=saying({"a": 1})) as scripted:
        yield scripted


def prompts_of(scripted, call):
    """Every prompt that the model reads during a call."""
    prompts = set()

    def script(text):
        held = scripted.model.held.values()
        prompts.update(VOCABULARY.join([cell[0] for cell in each]).decode() for each in held)
        return logits_for({"a": 1} if not text else {256: 1})

    scripted.model.script = script
    call()
    return prompts


def test_the_date_is_today_in_utc_and_the_response_gives_it(granite):
    before = datetime.now(UTC).date()
    day = date.fromisoformat(granite.client.generate("Hi").response.date)
    assert before <= day <= datetime.now(UTC).date()
    said = granite.client.render_prompt("Hi").text
    assert any(f"It is {each:%d %b %Y}." in said for each in (day, datetime.now(UTC)))


@pytest.mark.parametrize("given", ["2031-01-25", date(2031, 1, 25), datetime(2031, 1, 25, 9)])
def test_a_request_may_give_the_date(smol, given):
    assert smol.client.render_prompt("Hi", date=given).text.startswith("Today: 25 January 2031")
    response = smol.client.generate("Hi", date=given).response
    assert (response.date, response.warnings) == ("2031-01-25", [])


def test_judges_are_told_the_same_date(smol):
    options = {"date": "2031-01-25", "judges": {"ok": "Is it good?"}}
    prompts = prompts_of(smol, lambda: smol.client.generate("Hi", **options))
    assert any("Is it good?" in each for each in prompts)
    assert all(each.startswith("Today: 25 January 2031") for each in prompts)


def test_the_judges_of_a_raw_prompt_are_told_no_date(smol):
    options = {"raw": True, "judges": {"ok": "Is it good?"}}
    prompts = prompts_of(smol, lambda: smol.client.generate("Hi", **options))
    (judged,) = [each for each in prompts if "Is it good?" in each]
    assert judged.startswith("Today: \n")


def test_a_prompt_that_states_no_date_has_none_and_says_so_if_given_one(scripted, granite):
    assert scripted.ask(saying({"a": 1})).date == ""
    assert granite.ask(saying({"a": 1}), raw=True, max_tokens=1).date == ""
    (warning,) = scripted.ask(saying({"a": 1}), date="2031-01-25").warnings
    assert "never states the `date`" in warning


@pytest.mark.parametrize("day", ["tomorrow", "2031-02-30", "20310125", "2031-W04-6", "0000-01-01"])
def test_what_is_no_date_is_refused(granite, day):
    with pytest.raises(CallError, match=r"chat\.date: .* YYYY-MM-DD"):
        granite.client.generate("Hi", date=day)


@pytest.mark.parametrize("option", [{"date": "2031-01-25"}, {"template_arguments": {"a": 1}}])
def test_a_raw_prompt_takes_neither(granite, option):
    with pytest.raises(CallError, match="needs a chat"):
        granite.client.generate("Hi", raw=True, **option)


def test_the_template_gets_documents_and_finds_its_own_words_among_them(granite):
    arguments = {"documents": DOCUMENTS, "controls": {"citations": True}}
    text = granite.client.render_prompt("When?", template_arguments=arguments).text
    assert "Cite them.\ndocument: We open at nine.\nuser: When?" in text


@pytest.mark.parametrize(
    "body", [{"chat_template_kwargs": {"documents": DOCUMENTS}}, {"documents": DOCUMENTS}]
)
def test_http_passes_them_on(granite, body):
    def post():
        strictly(granite.addresses["http"], "chat/completions", messages=ASKED, **body)

    assert all("document: We open at nine." in each for each in prompts_of(granite, post))


def test_a_switch_beside_a_raw_prompt_only_warns(granite):
    body = {"prompt": "Hi", "max_tokens": 1, "chat_template_kwargs": {"brief": True}}
    (warning,) = strictly(granite.addresses["http"], "completions", **body).shortlist["warnings"]
    assert "chat_template_kwargs.brief" in warning


def test_an_error_over_http_names_the_callers_field(granite):
    with pytest.raises(HTTPError) as failure:
        strictly(granite.addresses["http"], "chat/completions", messages=ASKED, documents=["a b"])
    with failure.value as reply:
        assert json.load(reply)["error"]["param"] == "documents"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"docs": DOCUMENTS}, "'docs', which .* does not read; it reads controls, documents"),
        ({"documents": [{"content": "We open at nine."}]}, "shows none of its text"),
        ({"documents": ["We open at nine."]}, "shows none of its text"),
        ({"documents": [{"content": "东京九点开门"}]}, "shows none of its text"),
        ({"documents": [*DOCUMENTS, {"content": "We shut at six."}]}, r"`documents\[1\]`"),
        ({"documents": 5}, "chat template failed"),
        ({"date_string": "1 May"}, "comes from the chat's `date`"),
        ({"messages": []}, "cannot set `messages`"),
        ({"tools": [{"name": "f"}]}, "cannot set `tools`, which comes from the request's `tools`"),
        ("[1]", "must be a JSON object"),
        ('{"documents": ', "is not JSON"),
        ('{"documents": [{"text": "\\ud800"}]}', "lone surrogate"),
        ('{"documents": ' + "[" * 200 + "]" * 200 + "}", "nested more than 100 deep"),
        ({"documents": [{"text": "a" * (1 << 20)}]}, "the limit is 1048576"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_the_model_would_not_see_is_refused(granite, arguments, problem):
    with pytest.raises(CallError, match=problem) as refusal:
        granite.client.generate("When?", template_arguments=arguments)
    assert refusal.value.field == "chat.template_arguments"


def test_a_switch_that_the_template_lacks_only_warns(granite):
    response = granite.ask(saying({"a": 1}), template_arguments={"brief": True, "docs": []})
    assert [each.split("'")[1] for each in response.warnings] == ["brief", "docs"]


def test_a_text_that_is_left_out_beside_one_that_is_shown_warns_if_it_is_the_longer(granite):
    def warnings(title):
        documents = [{"title": title, "text": "Nine."}]
        return granite.ask(saying({"a": 1}), template_arguments={"documents": documents}).warnings

    assert warnings("A b") == []
    assert warnings("We open at nine.") == [
        "the chat template leaves out the longest text of `documents[0]`"
    ]


def test_a_second_request_for_more_candidates_has_the_date_of_the_first(granite, monkeypatch):
    def dated(request):
        days.append(request.date)
        return replace(request, date=request.date or f"2031-01-{len(days):02}")

    days = []
    monkeypatch.setattr(ServedModel, "dated", lambda _, request: dated(request))
    granite.model.script = saying({"a": 9, "b": 1})
    options = {"n": 64, "seed": 1, "temperature": 1, "fill": True}
    answer = granite.client.generate("Hi", scorer=lambda text: text == "b" or None, **options)
    assert answer.text == "b" and days[0] == "" and {*days[1:]} == {"2031-01-01"}


def test_only_the_request_switches_reasoning(smol):
    with pytest.raises(CallError, match="comes from the request's `reasoning`"):
        smol.client.generate("Hi", template_arguments={"enable_thinking": True})


@pytest.mark.parametrize(
    ("system", "reasoning", "remedy"),
    [
        ("Be brief. /think", False, "set `reasoning`"),
        ("/no_think", 4, "leave out `reasoning`"),
        ("/system_override Be brief.", False, "--chat-template"),
    ],
)
def test_a_command_in_a_message_is_text_and_a_warning_says_what_to_do(
    smol, system, reasoning, remedy
):
    options = {"system": system, "reasoning": reasoning}
    text = smol.client.render_prompt("Hi", **options).text
    assert f"\nThinking: {bool(reasoning)}\n{system}\n" in text
    assert remedy in smol.ask(saying({"a": 1}), **options).warnings[0]


@pytest.mark.parametrize("system", ["/no_think", "Write </think> or a/think.", "/thinking"])
def test_what_is_no_command_or_is_as_asked_gets_no_warning(smol, system):
    assert smol.ask(saying({"a": 1}), system=system).warnings == []


def test_the_command_takes_both_and_a_batch_records_the_date(granite, tmp_path):
    granite.model.script = saying({"a": 1})
    (arguments := tmp_path / "a.json").write_text(json.dumps({"documents": DOCUMENTS}), "utf-16")
    (rows := tmp_path / "in.csv").write_text("prompt\nWhen?\n")
    flags = ("--server", granite.addresses["grpc"], "--date", "2031-01-25")
    flags += ("--template-arguments", arguments)
    shown = shortlist("generate", "When?", "--show-prompt", *flags).stdout
    assert "25 Jan 2031" in shown and "We open at nine." in shown
    for name in ("out.csv", "out.jsonl"):
        shortlist("batch", rows, "-o", tmp_path / name, *flags)
    assert json.loads((tmp_path / "out.jsonl").read_text())["date"] == "2031-01-25"
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert row["prompt_date"] == "2031-01-25"
    arguments.write_text("")
    assert "a.json is empty" in shortlist("generate", "When?", *flags, status=1).stderr
