"""The Python driver's modes that ask one of a server's models. The others give the same outcomes.

A case may have a `model`. For "embed" and "rerank" it has `texts`, and may have `truncate`, and for
"rerank" it has a `query`. "check" compiles the request's JSON Schema, and "info" needs no more.
Go's driver also takes `bytes`, as a query that is missing or else as one more text.
"""

from google.protobuf.json_format import MessageToDict

MODEL_MODES = ("embed", "rerank", "check", "info")


def ask_model(call, request, case):
    """`call` takes the name of a client's method, and its arguments."""
    options = {name: case[name] for name in ("model", "truncate", "timeout") if name in case}
    if case["mode"] == "embed":
        vectors = call("embed", case["texts"], **options)
        return {"vectors": vectors, "whole": MessageToDict(vectors.response)}
    if case["mode"] == "rerank":
        texts = call("rerank", case["query"], case["texts"], **options)
        ranked = [[each.index, each.score, each.text] for each in texts]
        return {"ranked": ranked, "whole": MessageToDict(texts.response)}
    if case["mode"] == "check":
        schema = request.constraint.json_schema
        return {"unmasked": call("check_constraint", schema=schema, **options)}
    return {"whole": MessageToDict(call("server_info", **options))}
