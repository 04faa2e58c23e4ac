"""Gets each job's prompt into the model, from the prefix cache as far as it can."""

from collections.abc import Sequence
from functools import partial

from shortlist.engine.job import Job
from shortlist.engine.prefix_cache import Match, PrefixCache, shared_length
from shortlist.engine.seating import Seating
from shortlist.model.protocol import Model

_LONG_READ = 128
_WORTH_A_CHECKPOINT = 16
_WORTH_A_COPY = 16


class PromptLoader:
    """Long reads go one at a time, so that a prefix wanted by several jobs is read only once."""

    def __init__(
        self, model: Model, seating: Seating, jobs: Sequence[Job], cache_bytes: int
    ) -> None:
        """`jobs` is the scheduler's live list."""
        self.cache = PrefixCache(cache_bytes, can_trim=model.can_trim)
        self._model = model
        self._seating = seating
        self._jobs = jobs
        self._caching = cache_bytes > 0
        self._long_read: Job | None = None
        self._checkpoints: dict[Job, list[int]] = {}

    def start(self, job: Job) -> bool:
        """Gives a job its place in the model's cache. Returns False if it has to wait."""
        match = self._match(job)
        donor, length = self._best_donor(job)
        if length >= max(1, match.length - _WORTH_A_COPY):
            match = Match(length=length)
        if len(job.task.prompt) - match.length > _LONG_READ:
            if self._long_read:
                return False
            self._long_read = job
        job.cached_tokens = match.length
        self._seat(job, match, donor)
        return True

    def rows_until_checkpoint(self, job: Job) -> int | None:
        """A state that cannot be trimmed has to be saved at exactly the length that is wanted."""
        if self._model.can_trim or not self._checkpoints.get(job):
            return None
        return self._checkpoints[job][0] - job.branches[0].evaluated

    def save_progress(self, job: Job) -> None:
        """Called after each decode that a job took part in."""
        if job not in self._checkpoints:
            return
        trunk, prompt, checkpoints = job.branches[0], job.task.prompt, self._checkpoints[job]
        if checkpoints and trunk.evaluated >= checkpoints[0]:
            assert trunk.sequence is not None
            size = self._model.state_bytes(trunk.sequence)
            save = partial(self._model.save, trunk.sequence)
            self.cache.insert(job.task.tenant, prompt[: checkpoints.pop(0)], size, save)
        if trunk.evaluated >= len(prompt):
            self.forget(job)

    def forget(self, job: Job) -> None:
        self._checkpoints.pop(job, None)
        if job is self._long_read:
            self._long_read = None

    def _match(self, job: Job) -> Match:
        match = self.cache.match(job.task.tenant, job.task.prompt)
        # A state comes back whole before it is trimmed, and may be more than the job reserved.
        length = match.state.length if match.state else 0
        if length > job.task.cells and not self._model.has_room(length):
            return Match(shared=match.shared)
        return match

    def _best_donor(self, job: Job) -> tuple[int | None, int]:
        """A running job's anchor that holds the start of this prompt, and how much of it.

        Sharing its cells beats restoring a copy of them, which attention would have to read too.
        """
        donor, most = None, 0
        for other in self._jobs if self._caching and self._model.can_trim else ():
            if other.anchor_length and other.task.tenant == job.task.tenant:
                length = shared_length(other.task.prompt, job.task.prompt[:-1])
                if length > most:
                    donor, most = other.anchor, length
        return donor, most

    def _seat(self, job: Job, match: Match, donor: int | None) -> None:
        trunk = job.branches[0]
        job.anchor = self._seating.take()
        trunk.sequence = self._seating.take()
        trunk.evaluated = match.length
        if match.state:
            self._seating.make_room(match.state.length)
            self._model.restore(trunk.sequence, match.state, match.length)
        elif match.length:
            assert donor is not None
            self._model.fork(donor, trunk.sequence, match.length)
        self._checkpoints[job] = self._worth_saving(len(job.task.prompt), match)

    def _worth_saving(self, prompt_length: int, match: Match) -> list[int]:
        last = prompt_length - 1
        if not self._caching or match.length >= last:
            return []
        if self._model.can_trim:
            return [prompt_length]
        # Where it parts from an earlier prompt, the next is likely to as well.
        parting = match.length + _WORTH_A_CHECKPOINT <= match.shared < last
        return [match.shared, last] if parting else [last]
