"""A scripted server with a second model that generates, an embedding model and a reranker."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from shortlist_client import CallError
from tests.support.scripted import Scripted, ScriptedModel, scripted_server
from tests.support.scripted_encoder import ScriptedEncoder


@dataclass
class Several(Scripted):
    large: ScriptedModel
    embedder: ScriptedEncoder
    reranker: ScriptedEncoder


@contextmanager
def several_models(**settings):
    """Their names are scripted, large, embedder and reranker."""
    others = {
        "large": ScriptedModel(cells=2048),
        "embedder": ScriptedEncoder(),
        "reranker": ScriptedEncoder.reranker(),
    }
    with scripted_server(others=others, **settings) as scripted:
        yield Several(**vars(scripted), **others)


def refusal(call, *arguments, **options):
    """The message with which the server refuses a call, which starts with the field."""
    with pytest.raises(CallError, match="INVALID_ARGUMENT") as caught:
        call(*arguments, **options)
    return caught.value.message
