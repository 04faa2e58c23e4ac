"""What a response says of a request that works, but less well than its caller may think."""

from collections.abc import Iterator

from shortlist.engine.task import FinishedBranch
from shortlist.errors import shorten
from shortlist.request import Request
from shortlist.scoring.methods import Source
from shortlist.types.answer import Answer
from shortlist.types.response import Finish, Result, ServerInfo

_MOST_CHANGES = 10


def about_examples(shown: int, wanted: int) -> Iterator[str]:
    if shown < wanted:
        problem = f"only {shown} of the {wanted} nearest examples left room for the answer"
        yield f"{problem}; set `shots`, or a lower `max_tokens`"


def about_ranker(request: Request, info: ServerInfo) -> Iterator[str]:
    """The Python client knows these by their first two words."""
    if (ranker := request.selection.ranker) is None:
        return
    if ranker.model_digest != info.model_digest:
        ours = "other weights of that name" if ranker.model == info.model else info.model
        yield (
            f"the ranker was fitted on another model, {shorten(ranker.model)}, and this server "
            f"runs {ours}: its ranking and probabilities may be off, so fit the task again"
        )
    n = request.n if request.origin is Source.SAMPLED else len(request.texts)
    if ranker.n != n:
        theirs, ours = (f"n={each}" if each else "every option" for each in (ranker.n, n))
        yield f"the ranker was fitted on {theirs}, not {ours}: its probabilities may be off"


def about_candidate(request: Request, branch: FinishedBranch, answer: Answer) -> Iterator[str]:
    """Each way in which a valid candidate is not all that the model meant to write."""
    if request.origin is not Source.SAMPLED:
        return
    if branch.reasoning_cut:
        yield f"the reasoning was cut off by its budget after {branch.reasoning_tokens} tokens"
    if branch.finish is Finish.LENGTH:
        yield f"the answer was cut off by max_tokens after {len(branch.tokens)} tokens"
    yield from (change.message for change in answer.changes[:_MOST_CHANGES])
    if len(answer.changes) > _MOST_CHANGES:
        yield f"the constraint changed {len(answer.changes) - _MOST_CHANGES} more values"


def about_ranking(request: Request, result: Result) -> Iterator[str]:
    selection, n, ranked = request.selection, len(result.candidates), len(result.ranking)
    if result.partial:
        yield f"the time_budget of {request.time_budget:g} s ran out, so the result is partial"
    elif selection.top and 0 < ranked < min(selection.top, n) and not selection.prune:
        valid = sum(candidate.valid for candidate in result.candidates)
        alike = f", and {valid - ranked} of those repeat another" * (valid > ranked)
        problem = f"only {ranked} of the top {selection.top} are ranked: {valid} of {n} are valid"
        advice = (
            "raise `n`" if selection.fill else "raise `n`, with `fill` to sample only as needed"
        )
        yield problem + alike + f"; {advice}" * (request.origin is Source.SAMPLED)
