"""One branch's part in one step."""

from dataclasses import dataclass, field

from shortlist.engine.branch import Branch
from shortlist.engine.drafting import Draft


@dataclass
class BatchItem:
    branch: Branch
    rows: range
    """Places in the branch's tokens."""
    is_early: bool = False
    """Whether these rows are themselves a guess: that the branch will be ordered to advance."""
    chance: float = 1.0
    """That they are needed."""
    draft: Draft = field(default_factory=Draft)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[self.rows.start : self.rows.stop] + self.draft.tokens

    @property
    def outputs(self) -> int:
        return self.branch.outputs_until(self.rows.stop) + len(self.draft.tokens)
