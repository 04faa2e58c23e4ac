"""`max_tokens` and the reasoning budget are caps, and calls share the context as they grow."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import eventually
from shortlist_client import CutWarning, Delta
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calling import function, written
from tests.support.judging import JUDGES, TEMPLATE, judged
from tests.support.scripted import endless, logits_for, respond, saying, scripted_server


def test_a_cap_far_over_the_context_is_answered_as_if_there_were_none(client):
    options = {"seed": 1, "temperature": 0, "stop": "."}
    capped = client.generate("Is ice cold?", max_tokens=32_000, **options)
    assert capped.candidate == client.generate("Is ice cold?", **options).candidate
    assert capped.candidate.finish_reason == pb.FINISH_REASON_STOP


def test_with_no_cap_a_long_list_and_a_long_call_are_whole(scripted):
    numbers = list(range(1000, 1140))
    listed = scripted.ask(saying({json.dumps(numbers): 1}), schema={"type": "array"}).best
    assert json.loads(listed.text) == numbers and listed.token_count > 512
    content = "".join(f"line {n * n}\n" for n in range(100))
    tool, call = function("save", text={"type": "string"}), ("save", {"text": content})
    [saved] = scripted.ask(saying({written(call): 1}), tools=[tool]).best.tool_calls
    assert json.loads(saved.arguments) == call[1]


@pytest.mark.parametrize("max_tokens", [None, 32_000])
def test_a_loop_is_ended_early_in_the_same_way_on_every_replay(scripted, max_tokens):
    def looping(text):
        return endless(text) if len(text) < 4 else logits_for({"xyz "[len(text) % 4]: 1})

    with pytest.warns(CutWarning, match="kept repeating itself"):
        response = scripted.ask(looping, n=3, max_tokens=max_tokens)
        last = response.candidates[-1]
        alone = scripted.ask(looping, seed=last.seed, max_tokens=max_tokens).best
    assert last.finish_reason == pb.FINISH_REASON_LENGTH and 512 <= last.token_count < 2048
    assert (alone.text, alone.scores.logprob) == (last.text, last.scores.logprob)
    formatted = scripted.ask(looping, regex="[abxyz ]+!", max_tokens=max_tokens).candidates[0]
    assert formatted.invalid_reason.endswith("because it kept repeating itself")


def test_a_cap_that_fits_lets_an_answer_repeat_itself(scripted):
    assert scripted.ask(saying({"0," * 600: 1}), max_tokens=2000).best.text == "0," * 600


@pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning")
def test_the_limit_that_cut_an_answer_is_named():
    with scripted_server(cells=64) as small:
        for cap, limit in [(None, "the end of the context"), (9000, "the end"), (8, "max_tokens")]:
            [warning] = small.ask(endless, max_tokens=cap).warnings
            assert warning.startswith(f"the answer was cut off by {limit}")


def test_a_reasoning_budget_shrinks_to_leave_the_answer_room():
    with scripted_server(cells=200) as small, pytest.warns(CutWarning):
        best = small.ask(endless, reasoning=32_000, regex="[ab]{40}", max_tokens=50).best
    assert len(best.text) == 40 and 100 < len(best.reasoning) < 150 and best.reasoning_cut
    assert "that budget was lowered" in best.warnings[1]


def test_a_huge_cap_costs_the_prompt_neither_its_description_nor_its_examples(scripted):
    options = {"choices": ["yes", "no"], "examples": [("Go on", "yes")], "reasoning": True}
    usual = scripted.client.render_prompt("Go", **options).text
    options |= {"max_tokens": 32_000, "reasoning": 32_000}
    assert scripted.client.render_prompt("Go", **options).text == usual and "Go on" in usual


def test_calls_with_no_cap_that_share_a_long_prompt_all_run_at_once():
    all_running = threading.Event()

    def script(text):
        return logits_for({256: 1}) if all_running.is_set() else endless(text)

    with scripted_server(cells=8192) as server, ThreadPoolExecutor(8) as callers:
        server.model.max_batch_tokens = 256
        streams = [server.stream(script, "x" * 3500 + str(n)) for n in range(8)]
        list(callers.map(lambda each: next(e for e in each if isinstance(e, Delta)), streams))
        assert server.engine.stats().running == 8
        all_running.set()
        results = [list(each)[-1] for each in streams]
    assert sum(r.usage.prompt_tokens - r.usage.cached_prompt_tokens for r in results) < 3600
    assert {r.best.finish_reason for r in results} == {pb.FINISH_REASON_STOP}


@pytest.mark.parametrize("time_budget", [None, 600])
def test_a_call_with_judges_keeps_its_place_in_the_queue(time_budget):
    """The later calls never end, so the judges finish only if they go before them."""

    def script(seen):
        return endless(seen) if seen.startswith(b"Later") else judged()(seen)

    with scripted_server(template=TEMPLATE, max_running=1, cells=1 << 20) as server:
        server.model.script = script
        server.model.hold()
        with ThreadPoolExecutor(1) as caller:
            options = {"n": 4, "seed": 1, "judges": JUDGES, "time_budget": time_budget}
            first = caller.submit(respond, server.client, "Go", **options)
            eventually(lambda: server.model.is_waiting)
            later = [server.client.stream("Later", max_tokens=1 << 19) for _ in range(5)]
            for stream in later:
                next(stream)
            server.model.release()
            try:
                response = first.result(timeout=60)
            finally:
                for stream in later:
                    stream.close()
    assert response.best.scores.judges.keys() == JUDGES.keys() and not response.partial


def test_judging_under_a_time_budget_preempts_no_job_of_its_own_call():
    def script(seen):
        answer = seen.rpartition(b"\x03")[2]
        return judged()(seen) if answer.startswith(b"Is it") else writing(answer)

    writing = saying({"Tea": 1, "Tea " * 20: 1, "Tea " * 60: 1})
    with scripted_server(template=TEMPLATE, max_running=1) as server:
        assert not server.ask(script, n=16, judges=JUDGES, time_budget=600).partial
        assert server.metric("preemptions_total") == 0


def test_default_examples_give_way_to_a_cap_that_fits(scripted):
    examples = [(f"Go {n} " + "x" * 560, "yes") for n in range(6)]
    response = scripted.ask(saying({"ab" * 750: 1}), examples=examples, max_tokens=2000)
    assert len(response.best.text) == 1500 and "only 3 of the 6" in response.warnings[0]


def test_a_huge_reasoning_budget_takes_no_room_from_ranked_texts(scripted):
    scripted.model.script = lambda text: logits_for({"a": 0.5, 256: 0.5})
    [usual], [huge] = (
        scripted.client.rank("Go", ["a" * 600], reasoning=budget, seed=1).response.candidates
        for budget in (100, 32_000)
    )
    assert huge == usual and huge.finish_reason == pb.FINISH_REASON_STOP


@pytest.mark.parametrize("cap", [None, 32_000])
def test_with_top_logprobs_an_answer_with_no_cap_in_reach_gets_512_tokens(scripted, cap):
    options = {"max_tokens": cap, "token_logprobs": True, "top_logprobs": 20}
    with pytest.warns(CutWarning, match="the default cap with top_logprobs after 512 tokens"):
        assert scripted.ask(saying({"a" * 600: 1}), n=4, **options).best.token_count == 512
