"""How each family of models sets its reasoning apart from its answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ThinkingStyle:
    """Reasoning is laid out as: opener, the reasoning, closer, gap, the answer."""

    opener: str
    closer: str
    gap: str


_TAGGED_STYLES = (
    ThinkingStyle("<think>\n", "</think>", "\n\n"),
    ThinkingStyle("[THINK]", "[/THINK]", ""),
)
_PLAIN_STYLE = ThinkingStyle("", "\n\nAnswer:", "\n")


def thinking_style(template: str) -> ThinkingStyle:
    return next((s for s in _TAGGED_STYLES if s.opener.strip() in template), _PLAIN_STYLE)
