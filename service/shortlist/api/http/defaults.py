"""What an operator has a request get, where it does not ask."""

from dataclasses import dataclass

from shortlist.api.http.fields import Body

_SET_THEIR_OWN_POOL = ("best_of", "prune", "fill", "ranker")


@dataclass(frozen=True)
class Defaults:
    best_of: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def for_body(self, body: Body) -> Body:
        """Those that apply to these flat options."""
        applied = {k: v for k, v in vars(self).items() if v is not None and k not in body}
        if str(body.get("method")).lower() == "exhaustive":  # It samples nothing.
            return {}
        is_greedy = (applied | body).get("temperature") == 0
        has_enough = type(n := body.get("n", 1)) is not int or n >= applied.get("best_of", 0)
        if is_greedy or has_enough or any(body.get(name) for name in _SET_THEIR_OWN_POOL):
            applied.pop("best_of", None)
        return applied
