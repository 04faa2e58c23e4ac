"""What is known of a constraint's answers before there is one."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """An answer, or a value within it, as a check sees it. None stands for "not known"."""

    type: str | None = None
    """As JSON Schema names it, with "number" for integers too."""
    members: Mapping[str, "Part"] | None = None
    item: "Part | None" = None


TEXT = Part("string", {})

ArgumentTypes = Mapping[tuple[str, str], Set[str]]
"""By tool and argument: the types that its value may have."""


@dataclass(frozen=True)
class Outline:
    description: str = ""
    """What the model is told."""
    output: Part = TEXT
    warnings: tuple[str, ...] = ()
    argument_types: ArgumentTypes = field(default_factory=dict)
