"""A scripted model that reads the pieces of a document, under the template ASKING.

Run as a module, it is a server that lists the names in each piece.
"""

import json
import re
import signal
from functools import lru_cache

from tests.support.scripted import saying, scripted_server
from tests.support.trips import ASKING

QUOTE = {"type": "string", "x-verbatim": True}


def listing(items, **more):
    return {"type": "array", "items": items, **more}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def text_of(value):
    return json.dumps(value, ensure_ascii=False)


def choosing(answers_for):
    """A script from a function that gives a piece's answers, as pairs of value and probability."""

    @lru_cache(64)
    def script_for(piece):
        return saying({text_of(value): chance for value, chance in answers_for(piece.decode())})

    def script(text):
        piece, _, so_far = text.partition(b"\x03")
        return script_for(piece)(so_far)

    return script


def reading(answer_for):
    """A script from a function that gives a piece's one answer."""
    return choosing(lambda piece: [(answer_for(piece), 1)])


def names_in(text):
    return [*dict.fromkeys(re.findall(r"\b[A-Z][a-z]+\b", text))]


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    with scripted_server(template=ASKING, cells=8192, sequences=96) as scripted:
        scripted.model.script, scripted.model.max_batch_tokens = reading(names_in), 256
        print(json.dumps({"event": "ready", **scripted.addresses}), flush=True)
        signal.sigwait({signal.SIGTERM})
