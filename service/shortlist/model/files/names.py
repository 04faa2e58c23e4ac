"""Model references and file names: `hf:owner/repo`, split models, and which file is the model."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from shortlist.errors import SetupError

PREFIX = "hf:"

_DEFAULT_REVISION = "main"
_FORM = "hf:owner/repo[@revision][:quant or file]"
_REPOSITORY = re.compile(r"([\w.-]+/)?[\w.-]+")
# Git's rules for a name, as far as they keep it inside the cache, where it is a path.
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
    """A quant's label or a file's name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Git allows no colon in a revision, so the first one ends it, whatever its slashes."""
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

    @property
    def allows_conversion(self) -> bool:
        return self.wanted.upper() in ("", "Q8_0")


def part_names(name: str) -> list[str]:
    """All the parts, in order, given any. A whole model is its only part."""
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
    """The model's first part, or None if no name is a GGUF model's.

    Raises if there is no one model for `wanted`, or if it lacks a part.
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
    """For a place with nothing to choose and nothing to convert."""
    if sides := sorted(name for name in names if name.endswith(".gguf")):
        return SetupError(f"{place} has no model, only side files for one: {', '.join(sides)}")
    return SetupError(f"{place} has no GGUF or safetensors files")


def is_side_file(name: str) -> bool:
    """A projector, a draft head or an importance matrix: GGUF, but no model to serve."""
    base = PurePosixPath(name).name.lower()
    # Models that were quantized with a matrix often say so too, but beside their quant.
    is_matrix = base.startswith("imatrix") or ("imatrix" in base and not _ANY_QUANT.search(base))
    return is_matrix or "mmproj" in name.lower() or bool(_HEAD_PREFIX.match(base))


def is_setting(name: str) -> bool:
    """What conversion may read beside the weights: the config, the tokenizer, the template."""
    return name.endswith((".json", ".jinja")) and "/" not in name


def _models(files: list[str]) -> list[str]:
    models = sorted({part_names(name)[0] for name in files if not is_side_file(name)})
    # `name-mtp-Q4_0.gguf` is a head if it has a model beside it, and else a model with a head.
    return [name for name in models if not _HEAD_ELSEWHERE.search(name)] or models


def _best(files: list[str], models: list[str], wanted: str) -> str | None:
    if wanted in files:
        return part_names(wanted)[0]
    if not wanted:
        models = [name for name in models if name in files] or models  # Not for a stray part.
        if len(models) == 1:
            return models[0]
    labels = part_names(wanted)[:1] if wanted else _PREFERRED_QUANTS
    groups = [_labelled(models, label) for label in labels]
    return next((group[0] for group in [*groups, *map(_plainest, groups)] if len(group) == 1), None)


def _labelled(models: list[str], label: str) -> list[str]:
    pattern = re.compile(rf"(^|[-._/]){re.escape(label)}([-./]|$)", re.IGNORECASE)
    return [name for name in models if pattern.search(name)]


def _plainest(models: list[str]) -> list[str]:
    """Q4_K_M rather than UD-Q4_K_M, and one file rather than the same model in parts."""
    plain = [name for name in models if not _VARIANT.search(name)] or models
    return [name for name in plain if unsplit_name(name) not in set(plain) - {name}]
