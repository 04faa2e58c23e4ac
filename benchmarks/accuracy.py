"""How far our kernels and llama.cpp's take each format from the same weights in F32."""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.datasets import word_problems
from benchmarks.report import print_machine, print_table
from harness.divergence import SCORED, logprobs, mean_kl
from harness.quantized import quantize
from harness.servers import GRANITE, LARGE_MODEL, MODEL
from shortlist.model.files.locate import locate
from shortlist.model.weights import Weights

# The K formats need rows that are a multiple of 256, which the smaller model's are not.
_FORMATS = {
    **{name: (MODEL, name) for name in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL")},
    "MXFP4": (MODEL, "MXFP4_MOE"),
    "F16": (MODEL, "F16"),
    "BF16": (MODEL, "BF16"),
    "Q2_K": (LARGE_MODEL, "Q2_K"),
    "Q3_K": (LARGE_MODEL, "Q3_K_S"),
    "Q4_K": (LARGE_MODEL, "Q4_K_S"),
    "Q5_K": (LARGE_MODEL, "Q5_K_S"),
    "Q6_K": (LARGE_MODEL, "Q6_K"),
    "IQ4_XS": (LARGE_MODEL, "IQ4_XS"),
    "Q4_K, with experts": (GRANITE.partition(":Q")[0], "Q4_K_S"),
}
_SHORT = 128


def compare(name: str, length: int) -> list[object]:
    reference, kind = _FORMATS[name]
    with closing(Weights(source := locate(reference), vocab_only=True)) as vocabulary:
        tokens = vocabulary.vocabulary.tokenize("\n".join(text for text, _ in word_problems()))
    short = [tokens[start : start + _SHORT] for start in range(0, SCORED, _SHORT)]
    prompts = [*short, tokens[SCORED : SCORED + length]]
    with tempfile.TemporaryDirectory() as folder:
        path = quantize(source, kind, Path(folder, "model.gguf"), pure=True)
        truth = logprobs(quantize(path, "ALL_F32", Path(folder, "f32.gguf")), prompts, ours=False)
        results = [logprobs(path, prompts, ours=ours) for ours in (False, True)]
    row: list[object] = [name, reference.rpartition("/")[2]]
    for part in (slice(-1), slice(-1, None)):
        stock, own = (mean_kl(truth[part], result[part]) for result in results)
        row += [f"{own:.2g} / {stock:.2g}", f"{own / stock:.2f}"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"some of: {', '.join(_FORMATS)}")
    parser.add_argument("--long", type=int, default=1536, help="the tokens of the long prompt")
    args = parser.parse_args()
    print_machine()
    headings = ("Format", "Model", "Short: ours / stock", "Ratio", "Long: ours / stock", "Ratio")
    print_table(headings, (compare(name, args.long) for name in args.formats or _FORMATS))


if __name__ == "__main__":
    main()
