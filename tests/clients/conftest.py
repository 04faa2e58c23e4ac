from functools import cache

import pytest

from tests.clients.drivers import LANGUAGES, build_driver
from tests.support.scripted import saying


@pytest.fixture(scope="session")
def driver_for(tmp_path_factory):
    return cache(lambda language: build_driver(language, tmp_path_factory.mktemp(language)))


@pytest.fixture(
    params=[
        pytest.param(each, marks=() if each == "python" else pytest.mark.slow) for each in LANGUAGES
    ]
)
def language(request):
    return request.param


@pytest.fixture
def drive(driver_for, language):
    return driver_for(language)


@pytest.fixture
def ask(drive, scripted):
    """Runs cases against a model that says each of the words with its probability."""

    def ask(words, *cases):
        scripted.model.script = saying(words)
        return drive({"address": scripted.addresses["grpc"], "cases": cases})[0]

    return ask
