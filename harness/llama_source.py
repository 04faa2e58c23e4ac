"""The chat templates and vocabularies in llama.cpp's source, which the Makefile downloads."""

from importlib.metadata import version
from pathlib import Path

import gguf

PACKAGE = Path(__file__).parents[1] / "build" / f"llama_cpp_python-{version('llama-cpp-python')}"
_MODELS = PACKAGE / "vendor" / "llama.cpp" / "models"


def template_names() -> list[str]:
    return sorted(path.stem for path in _MODELS.glob("templates/*.jinja"))


def template(name: str) -> str:
    return (_MODELS / "templates" / f"{name}.jinja").read_text("utf-8")


def vocabulary_file(name: str) -> Path:
    return _MODELS / f"ggml-vocab-{name}.gguf"


def add_vocabulary(writer: gguf.GGUFWriter, name: str) -> int:
    """Gives a model a real tokenizer and its chat template. Returns the number of tokens."""
    fields = gguf.GGUFReader(vocabulary_file(name)).fields
    for key, field in fields.items():
        # llama.cpp treats some tokens by the model's name.
        if key.startswith("tokenizer.") or key == "general.name":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    return len(fields["tokenizer.ggml.tokens"].data)
