"""What a vocabulary and a verbatim source cost to set up, on Llama 3's 128k tokens."""

import json
import time
from collections.abc import Callable
from statistics import median

from benchmarks.datasets import INTENTS, SlotFilling, utterances
from benchmarks.report import print_machine, print_table
from benchmarks.servers import ROOT
from shortlist.constraints.kbnf import KbnfVocabulary
from shortlist.constraints.masks import Masks
from shortlist.model.weights import Weights
from shortlist.types.constraint import Choices, JsonSchema, NumberSlot, Template, VerbatimSlot


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{median(times) * 1000:.0f}"


def main() -> None:
    print_machine()
    path = next(ROOT.glob("build/peer/*/vendor/llama.cpp/models/ggml-vocab-llama-bpe.gguf"))
    vocabulary = Weights(path, vocab_only=True).vocabulary
    masks = Masks(vocabulary)
    words = " ".join(u.text for intent in INTENTS for u in utterances(intent)[:40]).split()
    source = " ".join(words[:2000])
    schema = JsonSchema(json.dumps(SlotFilling("AddToPlaylist").schema(verbatim=True)))
    plain = Template(
        "{mood}: {stars}", (("mood", Choices(("a", "b"))), ("stars", NumberSlot(True)))
    )
    quoting = Template("Quote: {quote}", (("quote", VerbatimSlot()),))
    masks.prepare_for(plain)
    work: dict[str, Callable[[], object]] = {
        "llguidance's vocabulary, once": lambda: Masks(vocabulary),
        "Formatron's vocabulary, once": lambda: KbnfVocabulary(vocabulary, list),
        "A new template after that": lambda: masks.compile(plain, ""),
        "A schema with verbatim values, 2,000 words": lambda: masks.compile(schema, source),
        "A template with a verbatim slot, 2,000 words": lambda: masks.compile(quoting, source),
    }
    print_table(("Set-up", "ms"), ((name, milliseconds(each)) for name, each in work.items()))


if __name__ == "__main__":
    main()
