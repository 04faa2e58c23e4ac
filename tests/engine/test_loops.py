import json
import random
from pathlib import Path

import pytest

from shortlist.engine import kv
from shortlist.engine.loops import LoopDetector
from shortlist.model.weights import Weights
from shortlist.types.response import Finish
from tests.support.calls import ARCHITECTURES, matcher_for
from tests.support.scripted import MARK, VOCABULARY, ScriptedModel, logits_for
from tests.support.traffic import Call, run_alone, run_idle

CHANCE = random.Random(0)
NUMBERS = range(1, 400)
LOOPS = {
    "a list": json.dumps(["zebra", "lion", "elephant"] * 300),
    "a sentence": "They built many temples, and were known for their love of the gods. " * 90,
    "a numbered list": "".join(f"{n}. Travel pillow and blanket.\n" for n in NUMBERS),
    "the same in JSON": json.dumps("".join(f"{n}) Travel pillow and blanket.\n" for n in NUMBERS)),
    "verses": "".join(f"**Verse {n}:**\nThe rain soothes the soul.\n\n" for n in NUMBERS),
    "digits": "3." + "1415926535897932384626433832795028841971" * 40,
    "blank lines": "Done." + "\n \t" * 2000,
}
HONEST = {
    "1,000 numbers": json.dumps(list(range(1000))),
    "a number on each line": "".join(f"{n}\n" for n in range(1000)),
    "a bare numbered list": "".join(f"{n}.\n" for n in range(1000)),
    "results": "".join(f"Test {n}: passed\n" for n in NUMBERS),
    "decimals": "".join(f"{n}.5\n" for n in range(1000)),
    "a numbered list": "".join(f"{n}. {n * n}\n" for n in NUMBERS),
    "a table": "".join(f"  <tr>\n    <td>{n}</td>\n    <td>yes</td>\n  </tr>\n" for n in NUMBERS),
    "labels": json.dumps([{"mood": CHANCE.choice(["good", "bad", "none"])} for _ in NUMBERS]),
    "flags": json.dumps([CHANCE.random() < 0.5 for _ in range(1000)]),
    "boilerplate": "".join(
        f"    @property\n    def f{n}(self):\n        return None\n\n" for n in NUMBERS
    ),
    "a file written twice": Path(kv.__file__).read_text()[:6000] * 2,
}


@pytest.fixture(scope="module")
def tokens_until_loop(model_path):
    def count(text, has_format=False):
        detector, tokens = LoopDetector(has_format=has_format), weights.vocabulary.tokenize(text)
        assert len(tokens) > 1000
        for place, token in enumerate(tokens, 1):
            detector.add(weights.vocabulary.pieces[token])
            if detector.is_looping:
                return place
        return None

    weights = Weights(model_path, own_kernels=False)
    yield count
    weights.close()


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_noticed_soon_but_never_before_512_tokens(tokens_until_loop, name):
    assert 512 <= tokens_until_loop(LOOPS[name]) < 1000


@pytest.mark.parametrize("name", HONEST)
def test_a_long_answer_that_keeps_saying_something_new_is_no_loop(tokens_until_loop, name):
    assert tokens_until_loop(HONEST[name]) is None


def test_a_structured_answer_may_repeat_for_longer(tokens_until_loop):
    def flags(count):
        return json.dumps([{"spam": place % 97 == 5} for place in range(count)])

    assert tokens_until_loop(flags(200)) and not tokens_until_loop(flags(200), has_format=True)
    assert 1024 < tokens_until_loop(json.dumps([{"spam": False}] * 400), has_format=True) < 1200


def drifting_into_a_loop(text):
    """Babbles until it writes a "c", which it first may after 300 tokens, and then repeats."""
    if b"c" in text:
        return logits_for({"cde"[(len(text) - text.index(b"c")) % 3]: 1})
    return logits_for({"a": 1, "b": 1, "c": 0.1 if len(text) > 300 else 1e-9})


@pytest.mark.parametrize(
    ("architecture", "pattern"), [("attention", "([abe]|cd)+x"), ("recurrent", None)]
)
def test_a_loop_ends_at_the_same_token_alone_in_a_pool_and_with_drafts(architecture, pattern):
    call = Call(
        [ord(MARK)], None, [1, 2], max_length=2000, matcher=pattern and matcher_for(pattern)
    )
    model = ScriptedModel(drifting_into_a_loop, **ARCHITECTURES[architecture])
    pool = run_idle(model, VOCABULARY, call, draft=True)
    assert pool.branches == run_alone(model, VOCABULARY, call)
    assert bool(pool.usage.accepted_tokens) == model.can_roll_back
    for branch in pool.branches.values():
        assert branch.is_loop and branch.finish is Finish.LENGTH
        patience = 1024 if pattern else 256
        assert 44 < len(branch.text) - branch.text.index("c") - patience < 64


def test_an_answer_with_a_cap_may_repeat_itself_up_to_the_cap():
    model = ScriptedModel(lambda text: logits_for({"a": 1}))
    call = Call([1], 600, [1], max_length=700)
    capped, free = (
        run_idle(model, VOCABULARY, c).branches[0] for c in (call, call.but(max_tokens=None))
    )
    assert [(len(b.tokens), b.is_loop) for b in (capped, free)] == [(600, False), (512, True)]
