import gc
import signal

import pytest
import trustme
from hypothesis import settings

from harness.servers import SMALL_MODEL, Shortlist
from shortlist.model.files.locate import locate
from tests.support.scripted import endless, scripted_server
from tests.support.tiny_models import write_tiny_model
from tests.support.tools import ENVIRONMENT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

BUILD_IN_THE_CHECKOUT = ("tests/clients/", "tests/test_docs.py", "tests/test_packaging.py")
"""The slow tests here run npm, Go or pip on the same folders, so they must take turns."""


def pytest_sessionstart():
    """A suite that a shell runs in the background ignores Ctrl-C, and its children would too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in one process, in order, and so share its fixtures."""
    for item in items:
        file = item.nodeid.partition("::")[0]
        builds = item.get_closest_marker("slow") and file.startswith(BUILD_IN_THE_CHECKOUT)
        item.add_marker(pytest.mark.xdist_group("builds" if builds else file))


def pytest_collection_finish():
    """Or every full garbage collection would walk all the modules and all the tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def model_path():
    return locate(SMALL_MODEL)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    return write_tiny_model(path, "llama", template=template)


@pytest.fixture(scope="session")
def server(model_path):
    """The real model, on one thread, since another process runs tests on the other core."""
    options = ("--model", model_path, "--threads", 1, "--http", "127.0.0.1:0")
    with Shortlist(*options, env=ENVIRONMENT) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="session")
def shared_scripted():
    with scripted_server() as scripted:
        yield scripted


@pytest.fixture
def scripted(shared_scripted):
    yield shared_scripted
    shared_scripted.model.release()
    shared_scripted.model.script = endless


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem, and a .pem and a .key for each of server and client."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("localhost", "127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder
