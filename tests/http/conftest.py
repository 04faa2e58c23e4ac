import pytest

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
