"""What a response says of a request that works, but less well than its caller may think."""

from collections.abc import Iterator

from shortlist.errors import shorten
from shortlist.pipeline.request import Request
from shortlist.selection.methods import Source, method_row
from shortlist.types.response import ServerInfo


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
    n = request.n if method_row(request.selection).source is Source.SAMPLED else 0
    if ranker.n != n:
        theirs, ours = (f"n={each}" if each else "every option" for each in (ranker.n, n))
        yield f"the ranker was fitted on {theirs}, not {ours}: its probabilities may be off"
