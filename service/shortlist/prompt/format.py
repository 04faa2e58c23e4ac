"""How a family of models lays out a reply, with tables for what no template shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from shortlist.types.tools import CallSyntax, Tags


@dataclass(frozen=True)
class Switch:
    """How a template is told to have the model reason, or not to."""

    variables: Mapping[str, object] = field(default_factory=dict)
    command: str = ""
    """Text to append to the first message, where the template finds and removes it."""
    instruction: str = ""
    """Text to append to a system message. The template has it only in its default one."""
    is_on: bool = False
    """True for the position that turns reasoning on, in a template that has a switch."""


@dataclass(frozen=True)
class Markers:
    """Reasoning is laid out as: opener, the reasoning, pause, closer, gap, the answer."""

    opener: str
    pause: str
    closer: str
    gap: str
    ending: str = ""
    """What follows such an answer, if the template does not show it."""

    @property
    def closing(self) -> str:
        return self.pause + self.closer + self.gap

    def is_open(self, text: str) -> bool:
        return bool(self.opener) and text.rstrip().endswith(self.opener.strip())


@dataclass(frozen=True)
class Mode:
    """A reply with reasoning, or one without."""

    switch: Switch
    lead: str
    """Text after the template's prompt. The reasoning or the answer starts right after it."""
    ending: str
    """The marker that the model writes after its answer. Mostly that is an end token."""


class SystemTurns(Enum):
    """Where a template takes a system message, and does not refuse or drop it."""

    NOWHERE = auto()
    FIRST = auto()
    ANYWHERE = auto()


@dataclass(frozen=True)
class ChatFormat:
    direct: Mode
    reasoning: Mode
    markers: Markers
    system_turns: SystemTurns
    forgets_reasoning: bool
    """Whether the template cuts an earlier answer's text at the closer."""
    renders_reasoning: bool = False
    """Whether the template has a place for the reasoning of an assistant's turn."""


def _variable(name: str, on: object, off: object) -> tuple[str, Switch, Switch]:
    return name, Switch({name: on}, is_on=True), Switch({name: off})


SWITCHES = (
    _variable("enable_thinking", True, False),
    _variable("thinking", True, False),  # Granite 3.3, Kimi K3
    _variable("thinking_mode", "enabled", "disabled"),  # MiniMax M3
    _variable("thinking_budget", -1, 0),  # Seed-OSS
    _variable("reasoning", True, False),  # Cohere's North
    _variable("reasoning_effort", "medium", "low"),  # gpt-oss, Solar Open
    _variable("reasoning_effort", "high", "no_think"),  # Hunyuan 3
    ("/no_think", Switch(is_on=True), Switch(command="/no_think")),  # Nemotron Nano 2
)
"""Each is a word in the template, then on and off. The first that makes a difference is used."""

_THINK = Markers("<think>\n", "\n", "</think>", "\n\n")
MENTIONED_MARKERS = {
    "<|channel>thought": Markers("<|channel>thought\n", "\n", "<channel|>", ""),  # Gemma 4
    "<|inner_prefix|>": Markers("<|inner_prefix|>", "", "<|inner_suffix|>", ""),  # Apertus
    "<|START_RESPONSE|>": Markers(  # Command R7B
        "<|START_THINKING|>", "", "<|END_THINKING|>", "<|START_RESPONSE|>"
    ),
    "[BEGIN FINAL RESPONSE]": Markers(  # Apriel 1.5
        "Here are my reasoning steps:\n",
        "\n",
        "[BEGIN FINAL RESPONSE]",
        "\n",
        "[END FINAL RESPONSE]",
    ),
    "<response></response>": Markers(  # Granite 3.3
        "<think>", "", "</think>", "<response>", "</response>"
    ),
    "[THINK]": Markers("[THINK]", "", "[/THINK]", ""),  # Magistral, Ministral 3
    "<SPECIAL_12>": _THINK,  # Nemotron Nano 2
    "<think></think>": Markers("<think>", "", "</think>", ""),  # DeepSeek V3.1, Kimi K2
    "<think>": _THINK,
    "</think>": _THINK,
}
"""Markers for templates that do not render reasoning, by the first key that they contain."""

PLAIN_MARKERS = Markers("", "", "\n\nAnswer:", "\n")
"""The markers for a model that has none of its own."""

NO_CALL_MADE = "\n\nSo my answer, in words, is:\n"
"""Closes plain reasoning that led to no call. After `Answer:`, a model makes one anyway."""
WRAP_UP = "...\n\nTime is up. I must now give my final answer."
"""Ends reasoning that has reached its budget. With only the closer, a model goes on thinking."""


def _granite(marker: str, other: str) -> CallSyntax:
    opening = marker + '[{"name": "'
    return CallSyntax(opening, '", "arguments": ', '}, {"name": "', "}]", other_marker=other)


MENTIONED_SYNTAXES = {
    "List of tools: ": CallSyntax(  # LFM2
        "<|tool_call_start|>[", "(", "), ", ")]<|tool_call_end|>", Tags("", ", ", ("=", ""))
    ),
    # Granite 3.1's template asks for a control token, but the model spells a tag of its own.
    "respond with <|tool_call|> followed by": _granite("<tool_call>", "<|tool_call|>"),
    "<|tool_call|> followed by a JSON list": _granite("<|tool_call|>", "<tool_call>"),  # 3.3
}
"""Notations for templates that list tools but show no call, by the first key they contain."""
