import pytest

from tests.harness.mock_hub import MockHub


@pytest.fixture
def hub(tmp_path):
    with MockHub(tmp_path) as hub:
        yield hub
