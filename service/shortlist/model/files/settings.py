"""Reads a checkpoint's JSON files, and converts its recommended sampling and its chat templates."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import gguf
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from shortlist.errors import SetupError
from shortlist.model.files.names import TEMPLATE_FOLDER
from shortlist.text_files import read_text

Count = Annotated[int, Field(gt=0, lt=2**31)]
Layers = Annotated[int, Field(gt=0, le=512)]  # llama.cpp aborts on more.
Number = Annotated[FiniteFloat, Field(ge=0, lt=1e38)]  # GGUF stores it in 32 bits.
Positive = Annotated[Number, Field(gt=0)]
Shapes = dict[str, tuple[int, ...]]


class Expected(NamedTuple):
    """The tensors that a config.json implies."""

    shapes: Shapes
    full_name: Callable[[str], str | None]
    """A saved tensor's name in `shapes`, or None if that tensor is not needed."""
    optional: Collection[str] = ()


class Unsupported(SetupError):
    """A model that is whole, but that this converter would get wrong."""

    def __init__(self, what: str) -> None:
        advice = "Try llama.cpp's convert_hf_to_gguf.py, and pass the .gguf file."
        super().__init__(f"cannot convert {what}. {advice}")


class Settings(BaseModel):
    """The part of a JSON file that conversion reads."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class CommonConfig(Settings):
    """What config.json has for a model of any kind."""

    model_type: str
    architectures: list[str] | None = None
    quantization_config: dict[str, Any] | None = None
    vocab_size: Count
    max_position_embeddings: Count


S = TypeVar("S", bound=Settings)


def read_settings(path: Path, kind: type[S]) -> S:
    """A missing file counts as an empty one, if `kind` requires nothing."""
    is_optional = not any(field.is_required() for field in kind.model_fields.values())
    if not is_optional and not path.is_file():
        raise SetupError(f"{path.parent} has no {path.name}, which conversion needs")
    try:
        return kind.model_validate_json(read_text(path) if path.is_file() else "{}")
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        problem = f"{field}: {first['msg']}" if field else first["msg"]
        raise SetupError(f"cannot read {path}: {problem}") from error


class Generation(Settings):
    """generation_config.json."""

    do_sample: bool | None = None
    temperature: Number | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    top_p: Number | None = None
    min_p: Number | None = None
    repetition_penalty: Number | None = None
    eos_token_id: int | list[int] | None = None


def write_sampling(writer: gguf.GGUFWriter, generation: Generation) -> None:
    """With `do_sample: false`, Transformers ignores all but the penalty, so the rest are left out.

    Writing a temperature of 0 instead would make all of a call's candidates the same.
    """
    if generation.repetition_penalty is not None:
        writer.add_sampling_penalty_repeat(generation.repetition_penalty)
    if generation.do_sample is False:
        return
    if generation.top_k is not None:
        writer.add_sampling_top_k(generation.top_k)
    for add, value in (
        (writer.add_sampling_temp, generation.temperature),
        (writer.add_sampling_top_p, generation.top_p),
        (writer.add_sampling_min_p, generation.min_p),
    ):
        if value is not None:
            add(value)


class _NamedTemplate(Settings):
    name: str
    template: str


class _Templates(Settings):
    chat_template: str | list[_NamedTemplate] | None = None


def write_templates(writer: gguf.GGUFWriter, folder: Path) -> None:
    templates = {re.sub(r"[^A-Za-z0-9]", "_", name): text for name, text in _templates(folder)}
    if default := templates.pop("default", None):
        writer.add_chat_template(default)
    # The gguf library lists names in a random order, which would change the model's digest.
    names = sorted(name for name, text in templates.items() if text)
    for name in names:
        writer.add_string(gguf.Keys.Tokenizer.CHAT_TEMPLATE_N.format(name=name), templates[name])
    if names:
        writer.add_array(gguf.Keys.Tokenizer.CHAT_TEMPLATES, names)


def _templates(folder: Path) -> list[tuple[str, str]]:
    """Names and texts. As in Transformers, template files replace the config's templates."""
    files = {path.stem: path for path in folder.glob(f"{TEMPLATE_FOLDER}/*.jinja")}
    if (default := folder / "chat_template.jinja").is_file():
        files["default"] = default
    if empty := [path for path in files.values() if not path.stat().st_size]:
        raise SetupError(f"{empty[0]} is empty")
    if files:
        return [(name, read_text(path)) for name, path in files.items()]
    stated = read_settings(folder / "tokenizer_config.json", _Templates).chat_template
    if not stated:
        stated = read_settings(folder / "chat_template.json", _Templates).chat_template
    if isinstance(stated, str):
        return [("default", stated)]
    return [(each.name, each.template) for each in stated or []]
