import pytest

from harness.servers import GRANITE, SMOLLM3, Shortlist
from shortlist.errors import SetupError
from shortlist.model.files.locate import locate
from tests.support.tools import ENVIRONMENT

MODELS = {"smollm3": SMOLLM3, "granite": GRANITE}


@pytest.fixture(scope="session", params=MODELS)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def server(family):
    """Started by name, as a user would. Only a model that cannot be fetched is skipped."""
    try:
        locate(MODELS[family])
    except SetupError as error:
        if "convert" in str(error) or "damaged" in str(error):
            raise
        pytest.skip(f"{MODELS[family]} cannot be downloaded: {error}")
    with Shortlist("--model", MODELS[family], "--http", "127.0.0.1:0", env=ENVIRONMENT) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with server.client() as client:
        yield client
