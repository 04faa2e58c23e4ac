"""Lists a raw prompt's own tokens with their logprobs, for `echo` over HTTP."""

from collections.abc import Iterator
from dataclasses import replace

from shortlist.engine.engine import Engine
from shortlist.engine.task import FinishedBranch, Given, Prompt, ScoreTexts, Task
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import Vocabulary
from shortlist.request import Request
from shortlist.runtime.jobs import RemoteJob
from shortlist.types.response import (
    Candidate,
    Event,
    Finish,
    Result,
    Scores,
    ServerInfo,
    Started,
    Timing,
    Token,
    Usage,
)


async def echoed(
    request: Request, task: Task, vocabulary: Vocabulary, engine: Engine, deadline: float | None
) -> tuple[Token, ...]:
    """The tokens of the task's prompt. They are scored only if the request asks for logprobs."""
    ids = task.prompt.whole
    plain = tuple(Token(id, vocabulary.pieces[id], 0.0, name=vocabulary.name(id)) for id in ids)
    if not request.token_logprobs or len(ids) == 1:
        return plain
    scoring = Task(
        prompt=Prompt(ids[:1]),
        phases=[ScoreTexts([Given(ids[1:], endings=())], reads_past_end=True)],
        max_length=task.max_length,
        top_logprobs=request.top_logprobs,
        cache_key=task.cache_key,
    )
    async with RemoteJob(engine, scoring, deadline) as job:
        branch = await job.report()
    assert isinstance(branch, FinishedBranch)
    if branch.is_late:
        raise InvalidRequest("time_budget", "ran out before the whole prompt was scored")
    return plain[0], *branch.tokens


def without_generating(
    request: Request, task: Task, prompt: tuple[Token, ...], info: ServerInfo
) -> Iterator[Event]:
    """The events of a request for no tokens: each candidate is empty, and ends at its limit."""
    assert request.selection.method is not None
    scores = Scores(logprob=0.0, perplexity=1.0, self_certainty=0.0, constraint_logprob=0.0)
    empty = Candidate(0, "", "", None, Finish.LENGTH, "", 0, scores, ())
    candidates = tuple(replace(empty, index=index) for index in range(task.n))
    yield Started(task.n, (), info.fingerprint, info.replay)
    yield from candidates
    yield Result(
        candidates=candidates,
        ranking=tuple(range(task.n)),
        seed=None,
        method=request.selection.method,
        fingerprint=info.fingerprint,
        replay=info.replay,
        usage=Usage(len(prompt), 0, 0, 0, 0, 0),
        timing=Timing(0.0, 0.0, 0.0),
        prompt=prompt,
    )
