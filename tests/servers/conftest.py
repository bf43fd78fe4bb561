import pytest

from tests.support.servers import PYTHON


@pytest.fixture(scope="session", autouse=True)
def engines():
    if not PYTHON:
        pytest.skip("needs real servers: run `make test-engines`")
