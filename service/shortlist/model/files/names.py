"""Model references and file names: `hf:owner/repo`, split models, and which file is the model."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from shortlist.errors import SetupError

PREFIX = "hf:"
TEMPLATE_FOLDER = "additional_chat_templates"
POOLING_SETTINGS = "1_Pooling/config.json"

# Our own keys in the metadata of an encoder's GGUF file, which has no standard ones for these.
NORMALIZES = "shortlist.normalizes"
SIGMOID = "shortlist.sigmoid"

PLAIN_LABELS = ("Q8_0", "F16", "BF16", "F32")
"""Conversion writes these itself. The first is the default."""
_ENCODER_LABEL = "F16"
"""An encoder's default. In Q8_0, a vector's cosine with the original falls below 0.999."""
_QUANTIZED_LABELS = (
    "Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 IQ4_NL IQ4_XS Q3_K_L Q3_K_M Q3_K_S Q2_K"
)
"""llama.cpp's quantizer makes these, with no importance matrix."""
LABELS = (*PLAIN_LABELS, *_QUANTIZED_LABELS.split())

_DEFAULT_REVISION = "main"
_FORM = "hf:owner/repo[@revision][:quant or file]"
_REPOSITORY = re.compile(r"([\w.-]+/)?[\w.-]+")
# A revision is a path in the cache. These of Git's naming rules keep that path inside the cache.
_REVISION = re.compile(r"[^\s./\\][^\s/\\]*(/[^\s./\\][^\s/\\]*)*")

_NUMBER = re.compile(r"-(\d{5})-of-(\d{5})(?=\.\w+$)")

_PREFERRED_QUANTS = ("Q8_0", "Q4_K_M", "Q4_0", "F16")

_HEADS = "mtp|eagle3|dflash|dspark"
_HEAD_PREFIX = re.compile(rf"({_HEADS})-")
_HEAD_ELSEWHERE = re.compile(rf"[-._]({_HEADS})[-.][^/]*$|(?i:(^|/)({_HEADS})/)")
_ANY_QUANT = re.compile(r"[-._]([it]?q\d|b?f16|f32|(mx|nv)?fp\d)")
_VARIANT = re.compile(rf"(^|[-._/])(ud|i1|imat|imatrix|{_HEADS})[-._/]", re.IGNORECASE)


@dataclass(frozen=True)
class HubReference:
    repository: str
    revision: str = _DEFAULT_REVISION
    wanted: str = ""
    """A quantization's label, such as Q4_K_M, or a file's name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """The first colon ends the revision, since Git allows no colon in one."""
        source, _, wanted = text.removeprefix(PREFIX).partition(":")
        repository, at, revision = source.partition("@")
        if not _REPOSITORY.fullmatch(repository):
            problem = f"{repository!r} is not a repository's name"
        elif at and not _REVISION.fullmatch(revision):
            problem = f"{revision!r} is not a branch, tag or commit"
        elif "@" in wanted and not wanted.endswith(".gguf"):
            problem = "the revision comes before the colon"
        else:
            return cls(repository, revision or _DEFAULT_REVISION, wanted)
        raise SetupError(f"cannot read {text} as {_FORM}: {problem}")

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]

    @property
    def source(self) -> str:
        """The repository at its revision. It is a key in users' caches, so its form is fixed."""
        if self.revision == _DEFAULT_REVISION:
            return self.repository
        return f"{self.repository}@{self.revision}"


def conversion_label(wanted: str, *, is_encoder: bool = False) -> str | None:
    """The format that a reference's label asks for, or None if conversion cannot give it."""
    label = wanted.upper() or (_ENCODER_LABEL if is_encoder else LABELS[0])
    return label if label in LABELS else None


def unknown_label(wanted: str, place: str) -> SetupError:
    known = ", ".join(LABELS)
    return SetupError(f"{place} has no GGUF model, and conversion gives no {wanted}, only {known}")


def part_names(name: str) -> list[str]:
    """The names of all parts of a split model, given any, as in `name-00001-of-00003.gguf`.

    A model that is not split is its own only part.
    """
    number = _NUMBER.search(name)
    if not number or not 1 <= int(number[1]) <= int(number[2]):
        return [name]
    total = number[2]
    return [_NUMBER.sub(f"-{n:05}-of-{total}", name) for n in range(1, int(total) + 1)]


def parts_of(path: Path) -> list[Path]:
    return [Path(name) for name in part_names(str(path))]


def missing_parts(name: str, names: Collection[str]) -> list[str]:
    return [part for part in part_names(name) if part not in names]


def unsplit_name(name: str) -> str:
    return _NUMBER.sub("", name)


def choose_gguf(names: Collection[str], wanted: str, place: str) -> str | None:
    """The first part of the wanted model, or None if `names` has no GGUF model.

    Raises SetupError if `wanted` matches no model or several, or if the model lacks a part.
    """
    files = sorted(name for name in names if name.endswith(".gguf"))
    models = _models(files)
    if not (chosen := _best(files, models, wanted)):
        if not models:
            return None
        if not wanted:
            problem = "several GGUF files"
        elif matches := _labelled(models, wanted):
            problem, models = f"several files for {wanted}", matches
        else:
            problem = f"no model for {wanted}"
        raise SetupError(f"{place} has {problem}; name one of: {', '.join(models)}")
    if missing := missing_parts(chosen, files):
        raise SetupError(f"{place} has a split model that lacks {', '.join(missing)}")
    return chosen


def no_model(names: Collection[str], place: str) -> SetupError:
    """The error for a folder or repository that has nothing to serve or to convert."""
    if sides := sorted(name for name in names if name.endswith(".gguf")):
        return SetupError(f"{place} has no model, only side files for one: {', '.join(sides)}")
    return SetupError(f"{place} has no GGUF or safetensors files")


def is_side_file(name: str) -> bool:
    """Whether a GGUF file is a projector, a draft head or an importance matrix, and no model."""
    base = PurePosixPath(name).name.lower()
    # A model's name may say "imatrix" too, but then it also names a quantization.
    is_matrix = base.startswith("imatrix") or ("imatrix" in base and not _ANY_QUANT.search(base))
    return is_matrix or "mmproj" in name.lower() or bool(_HEAD_PREFIX.match(base))


def is_setting(name: str) -> bool:
    """Whether conversion may read this file as a config, a tokenizer or a template."""
    is_in_place = "/" not in name.removeprefix(f"{TEMPLATE_FOLDER}/")
    return name == POOLING_SETTINGS or (name.endswith((".json", ".jinja")) and is_in_place)


def files_in(folder: Path) -> list[str]:
    """The names of a checkpoint's files, in the form in which the hub lists them."""
    paths = [*folder.iterdir(), *folder.glob(f"{TEMPLATE_FOLDER}/*"), folder / POOLING_SETTINGS]
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _models(files: list[str]) -> list[str]:
    models = sorted({part_names(name)[0] for name in files if not is_side_file(name)})
    # `name-mtp-Q4_0.gguf` is a draft head if a model is beside it, or else a model with a head.
    return [name for name in models if not _HEAD_ELSEWHERE.search(name)] or models


def _best(files: list[str], models: list[str], wanted: str) -> str | None:
    if wanted in files:
        return part_names(wanted)[0]
    if not wanted:
        models = [name for name in models if name in files] or models  # Skips stray parts.
        if len(models) == 1:
            return models[0]
    labels = part_names(wanted)[:1] if wanted else _PREFERRED_QUANTS
    groups = [_labelled(models, label) for label in labels]
    return next((group[0] for group in [*groups, *map(_plainest, groups)] if len(group) == 1), None)


def _labelled(models: list[str], label: str) -> list[str]:
    pattern = re.compile(rf"(^|[-._/]){re.escape(label)}([-./]|$)", re.IGNORECASE)
    return [name for name in models if pattern.search(name)]


def _plainest(models: list[str]) -> list[str]:
    """Prefers Q4_K_M to UD-Q4_K_M, and one file to the same model in parts."""
    plain = [name for name in models if not _VARIANT.search(name)] or models
    return [name for name in plain if unsplit_name(name) not in set(plain) - {name}]
