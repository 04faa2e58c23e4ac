"""How well a judge tells yes from no, and what three cost against a call for each question."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, median

import numpy as np

from benchmarks.datasets import chat
from benchmarks.questions import Question, questions
from benchmarks.report import print_machine, print_table
from benchmarks.subject_lines import BRIEFS, JUDGES, SAMPLING, messages
from harness.servers import LARGE_MODEL, MODEL, Shortlist
from shortlist.prompt.judging import INSTRUCTIONS, wording
from shortlist.workflows.report import auroc
from shortlist_client import Client

_MODELS = {"360M": MODEL, "1.7B": LARGE_MODEL}
_ITEMS = slice(60, None)
"""The wording was chosen on those before."""
_MOST_SHARE = 2 / 3
_HOLE = "{text}"


def separation(client: Client, question: Question) -> list[str]:
    """AUROC with a 95% bootstrap interval, the share that is right at 0.5, and the cost."""
    texts, judges = [*question.yes, *question.no], {"it": question.text}
    response = client.rank("Say something.", texts, judges=judges).response
    outcomes = [(c.scores.judges["it"], c.index < len(question.yes)) for c in response.candidates]
    samples = np.random.default_rng(0).integers(len(texts), size=(2000, len(texts)))
    areas = np.array([auroc([outcomes[at] for at in sample]) for sample in samples], float)
    low, high = np.nanpercentile(areas, [2.5, 97.5])
    return [
        f"{question.text} ({len(question.yes)} yes, {len(question.no)} no)",
        f"{auroc(outcomes):.2f} ({low:.2f}-{high:.2f})",
        f"{fmean((chance > 0.5) == is_so for chance, is_so in outcomes):.0%}",
        f"{1000 * response.timing.judge / len(texts):.0f}",
    ]


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _in_a_chat(client: Client, question: str, text: str) -> None:
    """As a caller would, in the fewest tokens that work."""
    prompt = chat("You judge texts, and answer Yes or No.", [], f'Text: "{text}"\n\n{question}')
    client.generate(prompt, choices=["Yes", "No"], method="exhaustive", describe=False)


def _as_a_judge(client: Client, frame: str, question: str, text: str) -> None:
    """The least that a call can cost: a judge's own rows, and one token's logprobs."""
    prompt = frame.replace(_HOLE, text) + question
    client.generate(prompt, raw=True, max_tokens=1, token_logprobs=True, top_logprobs=20)


def _ask_each(ask: Callable[[str, str], None], texts: Sequence[str]) -> None:
    """A text at a time, so that the cache has it for its second and third question."""
    for text in texts:
        for question in JUDGES.values():
            ask(question, text)


def cost(client: Client, repeats: int) -> float:
    """The judges' time is what they add to a call. Returns their share of the first way's time."""
    turns = [vars(message) for message in wording("?", _HOLE)[0]]
    frame = client.render_prompt(turns, system=INSTRUCTIONS).text
    ways = {
        "In a chat, with Yes and No as choices": partial(_in_a_chat, client),
        "A judge's own prompt, raw, for one token": partial(_as_a_judge, client, frame),
    }
    client.rank("Say something.", ["a", "b"], judges=JUDGES)
    for ask in ways.values():
        _ask_each(ask, ["a"])  # What all prompts start with is now in the cache.
    added, by_hand = [], {name: list[float]() for name in ways}
    for seed, brief in enumerate(BRIEFS[:repeats]):
        pool = client.generate(messages(brief), n=40, seed=seed, distinct=True, **SAMPLING).top
        texts = [each.text for each in pool[:20]]
        assert len(texts) == 20
        rank = partial(client.rank, messages(brief), texts)
        added.append(_seconds(partial(rank, judges=JUDGES)) - _seconds(rank))
        for name, ask in ways.items():
            by_hand[name].append(_seconds(partial(_ask_each, ask, texts)))
    shares = {name: np.divide(added, seconds) for name, seconds in by_hand.items()}
    print_table(
        ("Sixty calls", "Judges / calls, s", "Share"),
        (
            (
                name,
                f"{median(added):.1f} / {median(by_hand[name]):.1f}",
                f"{np.median(own):.2f} ({own.min():.2f}-{own.max():.2f})",
            )
            for name, own in shares.items()
        ),
    )
    return float(np.median(next(iter(shares.values()))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(_MODELS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--each", type=int, default=40, help="texts for either answer; 0 skips")
    args = parser.parse_args()
    print_machine()
    shares = []
    for name in args.models or _MODELS:
        with Shortlist("--model", _MODELS[name]) as server, server.client() as client:
            shares.append(cost(client, args.repeats))
            print_table(
                (name, "AUROC", "Right at 0.5", "ms a text"),
                (separation(client, each) for each in questions(_ITEMS, args.each) if each.yes),
            )
    if max(shares) > _MOST_SHARE:
        raise SystemExit("the judges took over two thirds of the time of separate calls")


if __name__ == "__main__":
    main()
