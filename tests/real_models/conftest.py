import pytest

from harness.servers import GRANITE, SMOLLM3, Shortlist
from tests.support.tools import ENVIRONMENT, require_model

MODELS = {"smollm3": SMOLLM3, "granite": GRANITE}


@pytest.fixture(scope="session", params=MODELS)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def server(family):
    """Started by name, as a user would."""
    require_model(MODELS[family])
    with Shortlist("--model", MODELS[family], "--http", "127.0.0.1:0", env=ENVIRONMENT) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with server.client() as client:
        yield client
