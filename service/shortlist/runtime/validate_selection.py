"""Settles a request's method, and refuses the options that make no sense together."""

from dataclasses import replace

from shortlist import limits
from shortlist.bounds import Range, require_size
from shortlist.constraints.constraint import HAS_NO_PARTS
from shortlist.constraints.kinds import KINDS, Choices, Tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.request import Request
from shortlist.scoring.features import FEATURES_VERSION
from shortlist.scoring.methods import METHODS, Source, method_row
from shortlist.types.request import Method, Selection

DEFAULT_METHODS = {"none": Method.PERPLEXITY} | {k: c.default_method for k, c in KINDS.items()}
_WEIGHT = Range(-limits.MAX_WEIGHT, limits.MAX_WEIGHT)


def settled_selection(request: Request) -> Selection:
    selection, constraint = request.selection, request.constraint
    method = selection.method or _default_method(request)
    if selection.ranker or method is Method.RANKER:
        _check_ranker(request)
    if method is Method.JUDGES and not request.judges:
        raise InvalidRequest("judges", "are required by JUDGES")
    require_size("selection.expression", selection.expression or "", limits.MAX_EXPRESSION_BYTES)
    _check_early_ends(request)
    _check_options(selection, method)
    if (path := selection.answer_path) is not None and (
        problem := constraint.answer_path_problem(path) if constraint else HAS_NO_PARTS
    ):
        raise InvalidRequest("selection.answer_path", problem)
    top = selection.top or (1 if selection.prune or selection.fill else None)
    # Choices are the caller's own texts, however they repeat.
    loops_lose = not (selection.method or isinstance(constraint, Choices))
    is_usual = not selection.method and method is Tools.default_method
    votes_on_calling = is_usual and isinstance(constraint, Tools)
    settled = replace(
        selection, method=method, top=top, loops_lose=loops_lose, votes_on_calling=votes_on_calling
    )
    if method_row(settled).source is Source.ENUMERATED:
        _check_enumerated(request, method)
    return settled


def _default_method(request: Request) -> Method:
    selection, constraint = request.selection, request.constraint
    implied = {
        Method.EXPRESSION: selection.expression is not None,
        Method.JUDGES: request.judges,
        Method.RANKER: selection.ranker,
        Method.VOTE: isinstance(constraint, Tools) and selection.answer_path is not None,
        Method.LOGPROB: selection.prune,
    }
    usual = DEFAULT_METHODS[constraint.kind if constraint else "none"]
    return next((method for method, is_given in implied.items() if is_given), usual)


def _check_early_ends(request: Request) -> None:
    selection = request.selection
    for name in ("prune", "fill"):
        if getattr(selection, name) and request.texts:
            raise InvalidRequest(
                f"selection.{name}", "cannot go with Rank, which scores every text"
            )
        if getattr(selection, name) and selection.ranker:
            problem = "cannot go with a ranker, which needs the whole pool"
            raise InvalidRequest(f"selection.{name}", problem)
    if selection.prune and selection.fill:
        problem = "cannot go with prune: it stops at enough valid candidates, and prune at the best"
        raise InvalidRequest("selection.fill", problem)
    if selection.prune and selection.max_similarity is not None:
        problem = "cannot go with prune: a later candidate could still push two out of the ranking"
        raise InvalidRequest("selection.max_similarity", problem)
    if selection.fill and (selection.top or 1) > request.n:
        problem = f"is {selection.top}, and with fill it can be at most n, which is {request.n}"
        raise InvalidRequest("selection.top", problem)


def _check_ranker(request: Request) -> None:
    field = "selection.ranker"
    if (ranker := request.selection.ranker) is None:
        raise InvalidRequest(field, "is required by RANKER: `shortlist fit` makes one")
    if ranker.version != FEATURES_VERSION:
        problem = f"is {ranker.version}, and this server knows {FEATURES_VERSION}"
        raise InvalidRequest(f"{field}.version", f"{problem}; upgrade it, or fit the task again")
    for name, weight in ranker.weights.items():
        _WEIGHT.require(f"{field}.weights[{shorten(name, 40)!r}]", weight)
    if not request.examples:
        raise InvalidRequest(field, "needs the examples that it was fitted with")


def _check_options(selection: Selection, method: Method) -> None:
    own = METHODS[method]
    if selection.prune and not own.pruning:
        others = " and ".join(other.name for other, row in METHODS.items() if row.pruning)
        raise InvalidRequest("selection.prune", f"works with {others}, not {method.name}")
    for owner, row in METHODS.items():
        for name in (*row.accepts, *row.requires):
            is_given = getattr(selection, name) is not None
            if is_given and name not in (*own.accepts, *own.requires):
                raise InvalidRequest(f"selection.{name}", f"is for {owner.name}, not {method.name}")
            if not is_given and name in own.requires:
                raise InvalidRequest(f"selection.{name}", f"is required by {method.name}")


def _check_enumerated(request: Request, method: Method) -> None:
    if request.texts:
        raise InvalidRequest("selection.method", f"{method.name} scores the choices, and not texts")
    if not isinstance(request.constraint, Choices):
        raise InvalidRequest("selection.method", f"{method.name} needs choices as the constraint")
    unused = {
        "n": request.n > 1,
        "sampling": request.sampling,
        "reasoning": request.reasoning,
        "stop": request.stop,
        "selection.fill": request.selection.fill,
    }
    for field, is_given in unused.items():
        if is_given:
            raise InvalidRequest(field, f"has no effect with {method.name}, which samples nothing")
    if request.judges and (options := len(request.constraint.options)) > limits.MAX_N:
        raise InvalidRequest("judges", f"would get {options} options; the limit is {limits.MAX_N}")
