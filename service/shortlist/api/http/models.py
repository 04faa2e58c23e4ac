"""GET /v1/models. A server has one, and any name leads to it."""

from shortlist.api.http.fields import Body


def one_model(name: str) -> Body:
    return {"id": name, "object": "model", "created": 0, "owned_by": "shortlist"}


def all_models(name: str) -> Body:
    return {"object": "list", "data": [one_model(name)]}
