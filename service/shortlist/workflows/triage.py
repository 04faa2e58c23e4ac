"""Sorts a batch's rows into those that need a person, those that do not, and those that had one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from shortlist.errors import SetupError
from shortlist.workflows.calls import Record
from shortlist.workflows.certify import LEVELS, fewest_answers
from shortlist.workflows.items import Item
from shortlist.workflows.labels import Label, prompt_key
from shortlist.workflows.records import DONE, NEEDED, NOT_NEEDED, part_for
from shortlist.workflows.tasks import Certified, Task
from shortlist_client._errors import is_about_ranker

KEEP_THE_THRESHOLD = {"task", "model", "seed", "date", "top"}
"""The options that leave a task's answers as good as they were in its test."""
_ABOUT_THE_TABLE = {"keep", "precision", "prompt-column", "prompt-template", "id-column"}


def is_by(task: Task, stamp: str, *, is_exactly: bool) -> bool:
    """Whether a stamp is from this task. `is_exactly` also asks for its model, and no changes."""
    parts, model = set(stamp.split()), task.request.selection.ranker.model_digest
    flags = {part.removeprefix("--").partition("=")[0] for part in parts if part.startswith("-")}
    is_unchanged = flags <= KEEP_THE_THRESHOLD | _ABOUT_THE_TABLE
    is_plain = is_unchanged and part_for("--model", model) in parts
    return part_for("--task", task.digest) in parts and (is_plain or not is_exactly)


def level_of(precision: float) -> float:
    """Takes a percentage or a share. One between two of the certified levels gets the higher."""
    wanted, most = precision / 100 if precision > 1 else precision, max(LEVELS)
    if not 0 < wanted <= most:
        raise SetupError(
            f"--precision is {precision:g}; it must be above 0, and at most {most:.0%}"
        )
    return min(level for level in LEVELS if level >= wanted)


@dataclass(frozen=True)
class Bar:
    """The confidence that an answer must reach to go without review."""

    level: float
    """The share of those answers that are to be right."""
    threshold: float | None
    """None if the task's labels cannot certify that much, so that every answer needs review."""
    obstacle: str = ""
    """In that case, what it would take, as a sentence."""
    accepted: float = 0.0
    """The share of the task's labels that reached the threshold."""

    @classmethod
    def of(cls, certified: Certified | None, level: float) -> Self:
        found = [e for e in certified.thresholds if e.right >= level] if certified else []
        if not (certified and found):
            return cls(level, None, "The task has no thresholds until it is fitted again.")
        if met := next((each for each in found if each.threshold is not None), None):
            return cls(met.right, met.threshold, accepted=met.accepted / max(certified.items, 1))
        more = found[0].more_labels if certified.items else fewest_answers(level)
        if more is None:
            return cls(level, None, f"The task is not accurate enough for {level:.0%} yet.")
        lack = f"about {more} more labels, of rows picked at random"
        return cls(level, None, f"To promise {level:.0%}, the task needs {lack}.")

    def review_of(self, item: Item, outcome: Record) -> str:
        """The threshold says nothing of a line with its own options, or of another model."""
        if item.reviewed:
            return DONE
        is_unlike_the_fit = any(map(is_about_ranker, outcome.get("warnings", ())))
        is_spoilt = is_unlike_the_fit or "error" in outcome or "cut" in outcome
        if self.threshold is None or is_spoilt or item.plain_prompt is None:
            return NEEDED
        return NEEDED if outcome["confidence"] < self.threshold else NOT_NEEDED


class Reviewed:
    """People's answers, by their prompts. The last of several wins."""

    def __init__(self, labels: Iterable[Label]) -> None:
        plain = (label for label in labels if label.item.plain_prompt)
        self._examples = {prompt_key(label.message): label.example for label in plain}

    def settled(self, item: Item) -> Item:
        """The item, with a person's answer if it has one."""
        if example := self._examples.get(prompt_key(item.plain_prompt or "")):
            return replace(item, reviewed={"value": example.answer.value, "text": example.text})
        return item
