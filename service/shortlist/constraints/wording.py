"""Phrases of the descriptions that a model reads, chosen by trials on four small models."""

from collections.abc import Mapping, Sequence

FIELDS = (
    "Read the user's message. Answer with only a JSON object, on one line, that has these fields:"
)
NULLS = (
    "Write each value that the message states. A field that it does not state is null: "
    "do not guess."
)
"""Asked more mildly, SmolLM3 fills fields that the message does not give."""
NULLABLE = ", if stated"
"""Follows a field's type. Told "or null" there, small models write null for what is stated."""
NUMBER = "Give only the result, as a bare {}. Do not restate the question or explain."
BOOLEAN = "Answer with one word: true or false."
"""Neither mentions JSON, since a model would then start an object or a code fence."""
STRINGS = 'Answer with a JSON {}, like ["...", "..."].'
"""Without the sample, SmolLM2 seldom starts the list on one line."""
OTHER_JSON = "Answer with only JSON, on one line ({})"
OPTIONS = "Answer with the one option that best fits the user's message.\nOptions:"
TOOLS = "You can call these tools:"
MAY_CALL = "If the user asks for what a tool does, call it like this:"
OTHERWISE = "If not, reply in plain words, with no tool call."
AFTER_A_RESULT = " After a <tool_response>, reply in plain words too."
MUST_CALL = "Answer by calling the tool that best fits the user's message, like this:"
ARGUMENTS = "Take each argument from the conversation, and leave out any that it does not give."
WITHOUT_A_CALL = "When you need no tool:"
FORMATS = {"date": "YYYY-MM-DD date", "duration": "ISO 8601 duration"}
"""Formats to spell out. Told only the name, a model starts to copy 03/15/2024 or "90 minutes"."""
_MOST_LISTED = 50


def listed(options: Sequence[str], meanings: Mapping[str, str] | None = None) -> str:
    if len(options) == 1:
        return f"always {options[0]}"
    shown = (f"{o} ({meanings[o]})" if meanings and o in meanings else o for o in options)
    return "one of " + ", ".join([*shown][:_MOST_LISTED] + ["..."] * (len(options) > _MOST_LISTED))
