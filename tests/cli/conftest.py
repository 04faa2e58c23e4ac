import pytest

from tests.support.batches import Files


@pytest.fixture
def files(scripted, tmp_path):
    return Files(tmp_path, scripted.addresses["grpc"])
