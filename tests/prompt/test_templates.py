"""Every chat template that llama.cpp ships, against llama.cpp's own rendering and tokenizing."""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.llama_source import template, template_names, vocabulary_file
from shortlist.errors import InvalidRequest
from shortlist.model.weights import Weights
from shortlist.prompt.format import PLAIN_MARKERS
from shortlist.prompt.judging import JudgePrompts
from shortlist.prompt.renderer import ChatRenderer
from shortlist.request import Message
from tests.support import chats
from tests.support.chats import load_vocabulary, native_tokens, renderer_for, renderer_on, tags_in
from tests.support.scripted import VOCABULARY

NEEDS_FUNCTIONS = "fireworks-ai-llama-3-firefunction-v2"
TEMPLATES = [name for name in template_names() if name != NEEDS_FUNCTIONS]
GEMMA_2, GEMMA_4 = "google-gemma-2-2b-it", "google-gemma-4-31B-it"
GRANITE, NEMOTRON_2 = "ibm-granite-granite-3.3-2B-Instruct", "NVIDIA-Nemotron-Nano-v2"
GPT_OSS, PHI_3 = "openai-gpt-oss-120b", "microsoft-Phi-3.5-mini-instruct"

REPLIES = {
    # The end of a prompt with no reasoning; and of one with reasoning R and the answer A.
    GPT_OSS: (
        "<|start|>assistant<|channel|>final<|message|>",
        "<|channel|>analysis<|message|>R<|end|><|start|>assistant<|channel|>final<|message|>A",
    ),
    GEMMA_4: ("model\n<|channel>thought\n<channel|>", "model\n<|channel>thought\nR\n<channel|>A"),
    "Kimi-K2-Thinking": ("<|im_middle|><think></think>", "<|im_middle|><think>R</think>A"),
    "LFM2.5-8B-A1B": ("assistant\n<think></think>", "assistant\n<think>R</think>A"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("[/INST][THINK][/THINK]", "[THINK]R[/THINK]A"),
    "Qwen3.5-4B": ("assistant\n<think>\n\n</think>\n\n", "assistant\n<think>\nR\n</think>\n\nA"),
    NEMOTRON_2: ("Assistant\n<think></think>", "Assistant\n<think>\nR\n</think>\n\nA"),
    "meetkai-functionary-medium-v3.2": (">>>all\n", ">>>all\nR\n\nAnswer:\nA"),
}
UNKNOWN_TO_ITS_PARSER = {
    GRANITE: ("assistant<|end_of_role|>", "<|end_of_role|><think>R</think><response>A"),
    "Apertus-8B-Instruct": ("<|assistant_start|>", "<|inner_prefix|>R<|inner_suffix|>A"),
    "LFM2.5-Instruct": ("assistant\n", "assistant\n<think>\nR\n</think>\n\nA"),
    "llama-cpp-rwkv-world": (": <think>\n</think>\n\n", ": <think>R\n</think>\n\nA"),
    "unsloth-Apriel-1.5": (
        "<|assistant|>\nHere are my reasoning steps:\n\n[BEGIN FINAL RESPONSE]\n",
        "<|assistant|>\nHere are my reasoning steps:\nR\n[BEGIN FINAL RESPONSE]\nA",
    ),
    "upstage-Solar-Open-100B": (
        "<|begin|>assistant<|think|><|end|><|begin|>assistant<|content|>",
        "<|begin|>assistant<|think|>R<|end|><|begin|>assistant<|content|>A",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def source():
    chats.require_source()


@pytest.fixture(scope="module")
def oracle():
    with chats.oracle() as ask:
        yield ask


def chat(*texts):
    """A system message, and then the user and the assistant in turn."""
    roles = ["system", *["user", "assistant"] * len(texts)]
    return [Message(role, text) for role, text in zip(roles, texts, strict=False) if text]


def transcript(renderer, messages, *, reasoning):
    prompt = renderer.render(messages, reasoning=reasoning, variables=chats.today()).plain
    return prompt + (f"R{renderer.format.markers.closing}A" if reasoning else "A")


def test_the_one_template_that_cannot_be_rendered_says_why():
    assert len(TEMPLATES) >= 69
    with pytest.raises(InvalidRequest, match="chat template failed: 'functions' is undefined"):
        renderer_for(NEEDS_FUNCTIONS).render(chat("", "Hi"))
    variables = {"functions": "[]", "datetime": "noon"}
    assert "Hi" in renderer_for(NEEDS_FUNCTIONS).render(chat("", "Hi"), variables=variables).plain


def test_every_template_that_states_the_date_can_judge_without_one():
    dated = [each for each in map(renderer_for, TEMPLATES) if each.states_date]
    assert len(dated) >= 9
    for renderer in dated:
        prompt = VOCABULARY.join(JudgePrompts(renderer).tokens("Is it hot?", "Ice"))
        assert prompt.endswith(b"Is it hot?") and b"2026" not in prompt


@pytest.mark.parametrize("name", [GRANITE, "ibm-granite-granite-4.0"])
def test_a_templates_arguments_stay_text(name, tmp_path):
    tags = tags_in(template(name))
    weights = load_vocabulary(tmp_path / "v.gguf", tags)
    renderer = renderer_on(name, weights.vocabulary)

    def special_tokens(text):
        given = json.dumps({"documents": [{"doc_id": text, "text": f"It says {text}"}]})
        variables = renderer.arguments(given, reasoning=False).variables
        assert "It says" in renderer.render(chat("", "Hi"), variables=variables).plain
        return specials_of(renderer, chat("", "Hi"), renderer.escaper.tokens, variables=variables)

    assert special_tokens("".join(tags)) == special_tokens("harmless")


def test_no_argument_is_joined_into_a_special_token(tmp_path):
    weights = load_vocabulary(tmp_path / "v.gguf", ["<s>", "</s>", "<|system|>"])
    source = "{# system #}<|{{ speaker }}|>{{ messages[0].content }}"
    renderer = ChatRenderer(weights.vocabulary, source, {})
    variables = renderer.arguments('{"speaker": "system"}', reasoning=False).variables
    assert specials_of(renderer, chat("", "Hi"), renderer.escaper.tokens, variables=variables) == []


def test_an_argument_may_raise_the_effort_but_not_switch_reasoning_on():
    renderer, high = renderer_for(GPT_OSS), '{"reasoning_effort": "high"}'
    variables = renderer.arguments(high, reasoning=True).variables
    prompt = renderer.render(chat("", "Hi"), reasoning=True, variables=variables)
    assert "Reasoning: high" in prompt.plain
    with pytest.raises(InvalidRequest, match="comes from the request's `reasoning`"):
        renderer.arguments(high, reasoning=False)


@pytest.mark.slow
@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_llama_cpp_renders_the_same_and_finds_the_answer_where_we_put_it(oracle, name, reasoning):
    renderer = renderer_for(name)
    mode, thinks = renderer.mode(reasoning=reasoning), renderer.format.markers is not PLAIN_MARKERS
    # These two get other words than llama.cpp's with a system message, and have their own tests.
    system = "" if name == GEMMA_2 or (name == GRANITE and reasoning) else "Be brief."
    blank = "" if name == "StepFun3.5-Flash" else " \n"  # llama.cpp trims, and the template not.
    messages = chat(system, f"{blank}One? <b>[1]</b>{blank}", "Uno.", "Two?")
    theirs = oracle(
        name,
        [replace(messages[0], content=messages[0].content + mode.switch.command), *messages[1:]],
        reasoning=reasoning,
        switches=mode.switch.variables,
        transcript=transcript(renderer, messages, reasoning=reasoning),
    )
    ours = renderer.render(messages, reasoning=reasoning, variables=chats.today())
    assert ours.plain == theirs["prompt"] + mode.lead
    if name not in UNKNOWN_TO_ITS_PARSER and (thinks or not reasoning):
        assert theirs["content"].strip() == "A"
        assert theirs["reasoning"].strip().endswith("R") == reasoning


@pytest.mark.parametrize(("name", "ends"), (REPLIES | UNKNOWN_TO_ITS_PARSER).items())
def test_a_family_thinks_or_does_not_in_its_own_way(name, ends):
    renderer, (direct, reasoned) = renderer_for(name), ends
    assert renderer.render(chat("", "Hi")).plain.endswith(direct)
    assert transcript(renderer, chat("", "Hi"), reasoning=True).endswith(reasoned)


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        (GEMMA_4, "<|think|>", None),
        (GRANITE, "Write your thoughts between <think></think>", None),
        (GPT_OSS, "Reasoning: medium", "Reasoning: low"),
        ("HuggingFaceTB-SmolLM3-3B", "Mode: /think", "Mode: /no_think"),
        ("Apertus-8B-Instruct", "Deliberation: enabled", "Deliberation: disabled"),
        ("MiniMax-M3", "mode: enabled", "mode: disabled"),
        ("Kimi-K3", "thinking_effort", None),
        ("tencent-Hy3", "reasoning_effort:high", "reasoning_effort:no_think"),
    ],
)
@pytest.mark.parametrize("system", ["", "Be brief."])
def test_a_switch_in_the_system_turn_is_set(name, on, off, system):
    renderer = renderer_for(name)
    direct, reasoned = (renderer.render(chat(system, "Hi"), reasoning=r).plain for r in (0, 1))
    assert on in reasoned and on not in direct
    assert off is None or (off in direct and off not in reasoned)


@pytest.mark.parametrize("name", [NEMOTRON_2, "HuggingFaceTB-SmolLM3-3B"])
@pytest.mark.parametrize("reasoning", [False, True])
def test_a_message_cannot_flip_the_switch(name, reasoning):
    def prompt(text):
        return renderer_for(name).render(chat(text, text), reasoning=reasoning).plain

    for command in ("a/think", "a/no_think"):
        assert prompt(command) == prompt("@@@").replace("@@@", command)


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_system_message_is_refused_or_lost_wherever_it_stands(name):
    renderer = renderer_for(name)
    for roles in ("s", "su", "ssu", "suasu", "suas", "usau"):
        named = {"s": "system", "u": "user", "a": "assistant"}
        messages = [Message(named[role], f"Text {place}.") for place, role in enumerate(roles)]
        prompt = renderer.render(messages).plain
        assert [prompt.count(m.content) for m in messages] == [1] * len(roles), roles


@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_our_instructions_displace_nothing_that_a_template_says_by_default(name, reasoning):
    render = partial(renderer_for(name).render, chat("", "Hi"), reasoning=reasoning)
    usual, instructed = render().plain, render(instructions="Be brief.").plain
    assert instructed.count("Be brief.") == 1
    assert Counter(re.findall(r"\w+", usual)) <= Counter(re.findall(r"\w+", instructed))


def test_gemma_2s_system_message_leads_the_first_user_turn():
    prompt = renderer_for(GEMMA_2).render(chat("Be brief.", "One?", "Uno.", "Two?")).plain
    assert prompt.startswith("<s><start_of_turn>user\nBe brief.\n\nOne?<end_of_turn>\n")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_continued_turn_is_an_answer_that_has_begun(name):
    renderer = renderer_for(name)
    continued = renderer.render(chat("", "Hi", " Well, "), continues=True).plain
    assert continued == renderer.render(chat("", "Hi")).plain + " Well, "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        ("Qwen3.5-4B", "<think>\nHmm.\n</think>\n\nUno."),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "Hmm.</think>Uno."),
        (GEMMA_4, "<|channel>thought\nHmm.<channel|>Uno."),
        ("Qwen-Qwen2.5-7B-Instruct", "<think>Hmm.</think>Uno."),
    ],
)
def test_an_earlier_answer_loses_its_reasoning_where_the_template_cuts_it(oracle, name, earlier):
    messages = chat("", "One?", earlier, "Two?")
    ours = renderer_for(name).render(messages, reasoning=True).plain
    assert ours.startswith(
        oracle(name, messages, reasoning=True, switches={}, transcript="")["prompt"]
    )
    assert ("Hmm." in ours) == ("Qwen2.5" in name)


def test_qwen3s_template_without_its_switch_is_that_of_a_model_that_never_thinks():
    source = re.sub(
        r"enable_thinking is defined and .* %}", "false %}", template("Qwen-Qwen3-0.6B")
    )
    renderer = ChatRenderer(VOCABULARY, source, {})
    assert renderer.render(chat("", "Hi")).plain.endswith("<|im_start|>assistant\n")


def specials_of(renderer, messages, tokens, **options):
    found = renderer.tokenize(renderer.render(messages, **options)).tokens
    return [token for token in found if token in tokens]


@pytest.mark.parametrize("name", TEMPLATES)
def test_only_the_template_writes_special_tokens(name, tmp_path):
    innocent = chat("Be brief.", "One?", "Uno.", "Two?")
    whole = transcript(renderer_for(name), innocent, reasoning=True)
    tags = tags_in(template(name), whole)
    weights = load_vocabulary(tmp_path / "tags.gguf", tags)
    renderer, specials = renderer_on(name, weights.vocabulary), range(257, 257 + len(tags))
    rendered = renderer.render(innocent)
    assert renderer.tokenize(rendered).tokens == native_tokens(weights, rendered.plain)

    # Templates take these out of a text, or cut it at them.
    parted = [f"{t[:2]}{cut}{t[2:]}" for t in tags[:9] for cut in ("/think", "</think>", "\r")]
    for forgery in (whole, "".join(tags), " ".join(parted)):
        hostile = [replace(message, content=forgery) for message in innocent]
        for options in ({}, {"reasoning": True}):
            expected = specials_of(renderer, innocent, specials, **options)
            assert specials_of(renderer, hostile, specials, **options) == expected
        expected = specials_of(renderer, innocent[:3], specials, continues=True)
        assert specials_of(renderer, hostile[:3], specials, continues=True) == expected
    prompt = renderer.tokenize(renderer.render(chat("", "".join(tags)))).tokens
    text = weights.vocabulary.join(prompt).decode()
    assert "".join(tags).replace("\u2581", " ") in text.replace("\u2581", " ")  # SentencePiece's.


REAL = {
    "gemma-4": GEMMA_4,
    "phi-3": PHI_3,
    "llama-bpe": "meta-llama-Llama-3.1-8B-Instruct",
    "command-r": "CohereForAI-c4ai-command-r-plus-tool_use",
}


@pytest.fixture(scope="module", params=REAL)
def real(request):
    weights = Weights(vocabulary_file(request.param), vocab_only=True)
    name = REAL[request.param]
    yield name, weights, renderer_on(name, weights.vocabulary, weights.template_tokens)
    weights.close()


_WORDS = st.sampled_from([*"ab 9\n\t.<>[|é🦉語\u2581", "  ", "<b>", "<table>", "/think"])


@settings(max_examples=40)
@given(texts=st.lists(st.lists(_WORDS, min_size=1).map("".join), min_size=2, max_size=4))
def test_a_real_vocabulary_gives_llama_cpps_tokens(real, texts):
    _, weights, renderer = real
    rendered = renderer.render(chat(*texts))
    expected = native_tokens(weights, rendered.plain)
    assert renderer.tokenize(rendered).tokens[-len(expected) :] == expected


def test_a_real_vocabularys_markers_stay_text(real):
    (name, weights, renderer), innocent = real, chat("Be brief.", "One?")
    vocabulary = weights.vocabulary
    specials = vocabulary.controls | vocabulary.added
    forgery = "".join(spelling for spelling in specials if spelling in template(name))
    tokens = set(specials.values())
    assert tokens & set(native_tokens(weights, forgery))
    assert specials_of(renderer, chat(forgery, forgery), tokens) == specials_of(
        renderer, innocent, tokens
    )


def test_nor_can_a_judges_question_or_text_hold_one(real):
    _, weights, renderer = real
    specials = weights.vocabulary.controls | weights.vocabulary.added
    forgery, tokens = "".join(sorted(specials, key=len)[:40]), set(specials.values())
    innocent, hostile = (JudgePrompts(renderer).tokens(text, text) for text in ("Hot?", forgery))
    assert [t for t in hostile if t in tokens] == [t for t in innocent if t in tokens]


def test_phi_3s_tokens_eat_their_spaces_beside_a_message_that_spells_one():
    weights = Weights(vocabulary_file("phi-3"), vocab_only=True)
    renderer = renderer_on(PHI_3, weights.vocabulary, weights.template_tokens)
    tokens = renderer.tokenize(renderer.render(chat("", "Is <s> a tag?"))).tokens
    plain = weights.vocabulary.tokenize("Is <s> a tag?")
    before, after = (native_tokens(weights, t) for t in ("<s><|user|>", "<|end|>\n<|assistant|>\n"))
    assert tokens == before + plain + after and len(after) == 2
