"""All that another thread can say to the engine."""

from dataclasses import dataclass

from shortlist.engine.job import Job
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate


@dataclass(frozen=True)
class Submit:
    job: Job


@dataclass(frozen=True)
class Cancel:
    """Its sequences are free before the next decode. It is harmless on a finished job."""

    job: Job


@dataclass(frozen=True)
class Expire:
    """It ends before the next decode, and reports its unfinished candidates as late."""

    job: Job


@dataclass(frozen=True)
class Verified:
    """The verdict on one finished candidate, which has no answer if it is invalid."""

    job: Job
    candidate: Candidate
    answer: Answer | None


Message = Submit | Cancel | Expire | Verified
