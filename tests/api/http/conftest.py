import json
from urllib.error import HTTPError

import pytest

from tests.support.scripted import VOCABULARY, saying
from tests.support.strict import connect, strictly

_PROMPTS = {
    "chat/completions": {"messages": [{"role": "user", "content": "Go"}]},
    "responses": {"input": "Go"},
}


@pytest.fixture
def api(scripted):
    with connect(scripted.addresses["http"]) as api:
        yield api


@pytest.fixture
def post(scripted):
    """Validates the reply strictly."""

    def post(route, script=None, **body):
        scripted.model.script = script or scripted.model.script
        return strictly(scripted.addresses["http"], route, **_PROMPTS.get(route, {}) | body)

    return post


@pytest.fixture
def refusal(post):
    """The error that a request gets. Its status must be 400."""

    def refusal(route, **body):
        with pytest.raises(HTTPError) as failure:
            post(route, **body)
        with failure.value as reply:
            assert reply.code == 400
            return json.load(reply)["error"]

    return refusal


@pytest.fixture
def seen(scripted, post):
    """The prompt that the model reads, and the reply's warnings."""

    def seen(route, **body):
        def script(text):
            held = max(scripted.model.held.values(), key=len)
            prompts.append(VOCABULARY.join([cell[0] for cell in held]).decode())
            return saying({"a": 1})(text)

        prompts = []
        reply = post(route, script, **body)
        return prompts[0], (reply[-1].response if body.get("stream") else reply).shortlist[
            "warnings"
        ]

    return seen
