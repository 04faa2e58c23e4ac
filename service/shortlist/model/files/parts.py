"""Models that are split over files, as in `name-00001-of-00003.gguf`."""

import re
from collections.abc import Collection
from pathlib import Path

_NUMBER = re.compile(r"-(\d{5})-of-(\d{5})(?=\.\w+$)")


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
