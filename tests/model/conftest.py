import pytest

from tests.support.hub import mock_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(tmp_path, monkeypatch) as hub:
        yield hub
