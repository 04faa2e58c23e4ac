"""What a model's file says of its templates and its sampling, and what the operator overrides."""

from datetime import date

import pytest

import shortlist
from harness.servers import ROOT
from shortlist.engine.sampler import SamplerSettings
from shortlist.model.weights import Weights
from shortlist.request import Mirostat, Sampling
from tests.support.calling import TOOLS
from tests.support.templates import LIKE_SMOLLM3
from tests.support.tiny_models import write_tiny_model

USUAL = "{% for m in messages %}{{ m.content }}{% endfor %} as usual"
RECOMMENDED = {"temp": 0.5, "top_k": 2, "top_p": 0.75, "min_p": 0.25, "penalty_repeat": 1.5}


def write(folder, **sampling):
    metadata = {f"general.sampling.{key}": value for key, value in sampling.items()}
    metadata["tokenizer.chat_template.tool_use"] = LIKE_SMOLLM3
    return write_tiny_model(folder / "m.gguf", "llama", template=USUAL, metadata=metadata)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write(tmp_path_factory.mktemp("model"), **RECOMMENDED)


@pytest.fixture(scope="module")
def own(model):
    with shortlist.local(model, threads=1, template_date=date(2030, 5, 6)) as client:
        yield client


def test_a_request_with_tools_gets_the_files_template_for_them(own):
    assert own.render_prompt("Hi").text == "Hi as usual"
    text = own.render_prompt("Hi", tools=TOOLS).text
    assert "Call them like this" in text and "usual" not in text
    answer = own.generate("Hi", tools=TOOLS, tool_choice="clock", token_logprobs=True)
    assert b"".join(token.piece for token in answer.candidate.tokens).startswith(b"<tool_call>\n{")


def test_the_operator_may_fix_the_date_and_a_request_still_overrides_it(own):
    options = {"tools": TOOLS, "tool_choice": "clock"}
    assert own.generate("Hi", **options).response.date == "2030-05-06"
    assert "25 January 2031" in own.render_prompt("Hi", date="2031-01-25", **options).text


def test_the_files_sampling_is_the_default_and_the_server_says_so(own):
    def texts(**sampling):
        answer = own.generate("Hi", max_tokens=40, n=4, seed=1, **sampling)
        return [candidate.text for candidate in answer.response.candidates]

    names = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty")
    shown = {name: getattr(own.server_info().defaults, name) for name in names}
    assert [*shown.values()] == [*RECOMMENDED.values()]
    plain = {name: getattr(SamplerSettings, name) for name in names}
    assert texts() == texts(**shown) != texts(**plain)
    assert texts(temperature=9) == texts(**shown | {"temperature": 9})


def test_the_files_penalty_is_not_for_a_format(own):
    def text(**sampling):
        return own.generate("Hi", regex="[a-z]{40}", temperature=0, **sampling).text

    assert text() == text(repeat_penalty=1) != text(repeat_penalty=RECOMMENDED["penalty_repeat"])


def test_mirostat_replaces_the_files_truncations_too():
    asked, recommended = Sampling(mirostat=Mirostat()), {"temperature": 0.5, "top_k": 2}
    assert SamplerSettings.of(asked, recommended) == SamplerSettings(0.5, mirostat=Mirostat())


@pytest.mark.parametrize(
    "sampling",
    [{"temp": 0.0}, {"top_k": 1}, {"top_k": -1}, {"top_p": 7.0}, {"temp": float("nan")}],
    ids=str,
)
def test_a_recommendation_that_is_greedy_or_out_of_range_is_ignored(tmp_path, sampling):
    assert Weights(write(tmp_path, **sampling), vocab_only=True).recommended_sampling == {}


def test_the_operators_template_replaces_both_and_changes_the_fingerprint(own, model, tmp_path):
    source = "{% for m in messages %}\r\n{{ m.content }}!\r\n{% endfor %}\r\n"
    (file := tmp_path / "own.jinja").write_bytes(source.encode("utf-8-sig"))
    with shortlist.local(model, threads=1, chat_template=file) as client:
        assert client.render_prompt("Hi").text == "Hi!\n"
        assert "You can call these tools" in client.render_prompt("Hi", tools=TOOLS).text
        assert client.server_info().fingerprint != own.server_info().fingerprint
        forged, plain = (client.render_prompt(text).tokens for text in ("</s>", "<ss>"))
        assert forged == plain


def test_the_manuals_template_works(model, tmp_path):
    page = (ROOT / "docs/models.md").read_text()
    block = page.partition("### Your own template")[2].split("```")[1]
    (file := tmp_path / "own.jinja").write_text(block.removeprefix("text\n"))
    options = {"date": "2031-01-25", "template_arguments": {"documents": [{"text": "We open."}]}}
    with shortlist.local(model, threads=1, chat_template=file) as client:
        assert client.render_prompt("Hi", system="Be brief.", **options).text == (
            "<|im_start|>system\nToday is 25 January 2031.\nWe open.\nBe brief.\n<|im_end|>\n"
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
        )


def test_it_may_be_the_name_of_a_format(model):
    with shortlist.local(model, threads=1, chat_template="chatml") as client:
        assert client.render_prompt("Hi").text.startswith("<|im_start|>user\nHi<|im_end|>")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (None, "cannot read .*own.jinja"),
        (" \n", "is empty"),
        ("a\n{% if", "is not a chat template: line 2"),
        ("{{ messages | nonesuch }}", "is not a chat template: line 1: No filter"),
        ('{"chat_template": "{{ messages }}"}', "it is JSON"),
    ],
)
def test_a_template_that_is_no_good_is_refused_before_the_model_is_read(tmp_path, source, problem):
    file = tmp_path / "own.jinja"
    if source is not None:
        file.write_text(source)
    with (
        pytest.raises(shortlist.SetupError, match=problem),
        shortlist.local(tmp_path / "missing.gguf", chat_template=file),
    ):
        pass
