"""What a vocabulary and a verbatim source cost to set up, on Llama 3's 128k tokens."""

import json
import time
from collections.abc import Callable
from statistics import median

from benchmarks.datasets import INTENTS, SlotFilling, utterances
from benchmarks.report import print_machine, print_table
from harness.servers import ROOT
from shortlist.constraints.backends.kbnf import KbnfVocabulary
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.template.slots import (
    ChoicesSlot,
    NumberSlot,
    VerbatimSlot,
)
from shortlist.model.weights import Weights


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
    libraries = Libraries(vocabulary)
    words = " ".join(u.text for intent in INTENTS for u in utterances(intent)[:40]).split()
    source = " ".join(words[:2000])
    schema = JsonSchema(json.dumps(SlotFilling("AddToPlaylist").schema(verbatim=True)))
    plain = Template(
        "{mood}: {stars}", (("mood", ChoicesSlot(("a", "b"))), ("stars", NumberSlot(True)))
    )
    quoting = Template("Quote: {quote}", (("quote", VerbatimSlot()),))
    Template.example().compile(libraries, "")
    work: dict[str, Callable[[], object]] = {
        "llguidance's vocabulary, once": lambda: Libraries(vocabulary),
        "Formatron's vocabulary, once": lambda: KbnfVocabulary(vocabulary, list),
        "A new template after that": lambda: plain.compile(libraries, ""),
        "A schema with verbatim values, 2,000 words": lambda: schema.compile(libraries, source),
        "A template with a verbatim slot, 2,000 words": lambda: quoting.compile(libraries, source),
    }
    print_table(("Set-up", "ms"), ((name, milliseconds(each)) for name, each in work.items()))


if __name__ == "__main__":
    main()
