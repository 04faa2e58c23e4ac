"""The Python driver's `extract` mode. The other drivers give the same outcome.

A case has a `document`, and may have `pieceTokens` and `overlapTokens`. With `typed`, the schema is
a type that rejects Oslo. Once a piece has been read, `ending` makes the progress callback "throw",
or "cancel" the call.
"""

import asyncio
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field


def _shouted_if_warm(city):
    if city == "Oslo":
        raise ValueError("is too cold")
    return city.upper()


class Warm(BaseModel):
    cities: list[
        Annotated[
            str, Field(json_schema_extra={"x-verbatim": True}), AfterValidator(_shouted_if_warm)
        ]
    ]


def extract(client, request, case, connect):
    """If given, `connect` makes an AsyncClient, which needs a loop, to use in place of `client`."""
    document, progress = case["document"], []

    def on_progress(done, pieces):
        progress.append([done, pieces])
        if done and case.get("ending") == "throw":
            raise ArithmeticError("crashed")
        if done and case.get("ending") == "cancel":
            asyncio.current_task().cancel()

    options = {
        "prompt": request,
        "schema": Warm if case.get("typed") else None,
        "task": case.get("task"),
        "piece_tokens": case.get("pieceTokens"),
        "overlap_tokens": case.get("overlapTokens"),
        "on_progress": on_progress,
        "scorer": len if case.get("scorer") else None,
    }

    async def awaited():
        async with connect() as own:
            return await own.extract(document, **options)

    try:
        answer = asyncio.run(awaited()) if connect else client.extract(document, **options)
    except ArithmeticError as error:
        return {"crash": str(error)}
    except asyncio.CancelledError:
        return {"code": "CANCELLED"}
    return {
        "value": answer.value.model_dump() if case.get("typed") else answer.value,
        "slices": {
            path: [document[start:end] for start, end in spans]
            for path, spans in answer.spans.items()
        },
        "pieces": [document[each.span.start : each.span.end] for each in answer.response.pieces],
        "shares": {
            path: {str(piece): share for piece, share in shares.items()}
            for path, shares in answer.shares.items()
        },
        "progress": progress,
        "warnings": answer.warnings,
    }
