import pytest

from tests.support.strict import connect, strictly

HELLO = [{"role": "user", "content": "Go"}]


@pytest.fixture
def api(scripted):
    with connect(scripted.addresses["http"]) as api:
        yield api


@pytest.fixture
def post(scripted):
    """Validates the reply strictly."""

    def post(route, script=None, **body):
        scripted.model.script = script or scripted.model.script
        prompts = {"chat/completions": {"messages": HELLO}, "responses": {"input": "Go"}}
        return strictly(scripted.addresses["http"], route, **prompts.get(route, {}) | body)

    return post
