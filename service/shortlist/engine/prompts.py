"""Gets each job's prompt into the model, from the prefix cache as far as it can."""

from collections.abc import Sequence

from shortlist.engine.job import Job
from shortlist.engine.prefix_cache import Match, PrefixCache, read_alike, shared_length
from shortlist.engine.seating import Seating
from shortlist.model.protocol import BulkReader, Model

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
        self._bulk: BulkReader | None = None
        self._checkpoints: dict[Job, list[int]] = {}

    def advance(self, job: Job, *, brief: bool) -> bool:
        """Takes a job that has not started one step nearer. Returns False if it has to wait."""
        prompt = job.task.prompt
        bulk_length = self._model.bulk_length(len(prompt))
        if job is not self._long_read:
            match = self._match(job, bulk_length)
            donor, length = self._best_donor(job, bulk_length)
            if length >= max(1, bulk_length, match.length - _WORTH_A_COPY):
                match = Match(length=length)
            if match.length < bulk_length or len(prompt) - match.length > _LONG_READ:
                if self._long_read:
                    return False
                self._long_read = job
            job.cached_tokens = match.length
            if match.length >= bulk_length:
                self._start(job, match, donor)
                return True
            self._bulk = self._model.read_bulk(prompt[:bulk_length], match.state, match.length)
        assert self._bulk is not None
        if state := self._bulk.read(brief=brief):
            self._close_bulk()
            self._start(job, Match(state, bulk_length))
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
            bulk_length = self._model.bulk_length(len(prompt))
            state = self._model.save(trunk.sequence)
            self.cache.insert(job.task.tenant, prompt[: checkpoints.pop(0)], bulk_length, state)
        if trunk.evaluated >= len(prompt):
            self.forget(job)

    def forget(self, job: Job) -> None:
        self._checkpoints.pop(job, None)
        if job is self._long_read:
            self._long_read = None
            self._close_bulk()

    def _match(self, job: Job, bulk_length: int) -> Match:
        match = self.cache.match(job.task.tenant, job.task.prompt, bulk_length)
        # A state comes back whole before it is trimmed, and may be more than the job reserved.
        if match.state and match.length >= bulk_length:
            length = match.state.length
            if length > job.task.cells and not self._model.has_room(length):
                return Match(shared=match.shared)
        return match

    def _best_donor(self, job: Job, bulk_length: int) -> tuple[int | None, int]:
        """A running job's anchor that holds the start of this prompt, and how much of it.

        Sharing its cells beats restoring a copy of them, which attention would have to scan too.
        """
        donor, most = None, 0
        for other in self._jobs if self._caching and self._model.can_trim else ():
            if other.anchor_length and other.task.tenant == job.task.tenant:
                theirs = other.task.prompt
                shared = shared_length(theirs, job.task.prompt[:-1])
                length = read_alike(shared, bulk_length, self._model.bulk_length(len(theirs)))
                if length > most:
                    donor, most = other.anchor, length
        return donor, most

    def _start(self, job: Job, match: Match, donor: int | None = None) -> None:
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

    def _close_bulk(self) -> None:
        if self._bulk:
            self._bulk.close()
            self._bulk = None
