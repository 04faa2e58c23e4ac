"""What sentence-transformers and llama.cpp's converter make of an encoder.

Both need PyTorch, so they run in the environment that `make test-converter` builds.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.llama_source import PACKAGE
from harness.servers import ROOT

TORCH_PYTHON = ROOT / "build/converter/bin/python"
AWKWARD_TEXTS = (
    *("", "  a  ", "Café déjà vu, naïve", "e\u0301", "İstanbul ß ǅ ﬁ", "a\tb\nc\0d\u200b"),
    *(
        "안녕하세요 반갑습니다",
        "नमस्ते दुनिया",
        "你好世界",
        "مرحبا بالعالم",
        "Привет, мир й",
        "😀 yes!",
    ),
    *("x" * 300, "Tea for two. " * 300),
)
"""llama.cpp's own tokenizer reads several of these otherwise. The last is too long."""

_PROGRAM = """
import json, sys
from sentence_transformers import CrossEncoder, SentenceTransformer

inputs, model = json.load(sys.stdin), sys.argv[1]
run = SentenceTransformer(model).encode if type(inputs[0]) is str else CrossEncoder(model).predict
print(json.dumps(run(inputs).tolist()))
"""


def reference(model: str, inputs: Sequence[str | tuple[str, str]]) -> NDArray[np.float64]:
    """The embeddings of texts, or the scores of pairs, by a folder or an `hf:` reference."""
    command = [str(TORCH_PYTHON), "-c", _PROGRAM, model.removeprefix("hf:")]
    printed = subprocess.check_output(command, input=json.dumps(inputs), text=True)
    return np.array(json.loads(printed))


def cosines(ours: Sequence[Sequence[float]], theirs: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.asarray(np.sum(ours * theirs, axis=1) / lengths)


def convert_with_llama_cpp(folder: Path, target: Path) -> Path:
    converter = PACKAGE / "vendor/llama.cpp/convert_hf_to_gguf.py"
    command = [TORCH_PYTHON, converter, folder, "--outtype=f16", f"--outfile={target}"]
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return target
