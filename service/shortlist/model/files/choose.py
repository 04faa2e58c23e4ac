"""Which of a repository's or a folder's files is the model, going by their names."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from shortlist.errors import SetupError
from shortlist.model.files.parts import missing_parts, part_names, unsplit_name

_PREFERRED_QUANTS = ("Q8_0", "Q4_K_M", "Q4_0", "F16")

_HEADS = "mtp|eagle3|dflash|dspark"
_HEAD_PREFIX = re.compile(rf"({_HEADS})-")
_HEAD_ELSEWHERE = re.compile(rf"[-._]({_HEADS})[-.][^/]*$|(?i:(^|/)({_HEADS})/)")
_ANY_QUANT = re.compile(r"[-._]([it]?q\d|b?f16|f32|(mx|nv)?fp\d)")
_VARIANT = re.compile(rf"(^|[-._/])(ud|i1|imat|imatrix|{_HEADS})[-._/]", re.IGNORECASE)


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
