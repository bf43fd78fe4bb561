import pytest

from kvtune.traces.store import write_store


@pytest.fixture
def stored(tmp_path):
    def store(trace):
        write_store(trace, tmp_path / "trace.parquet")
        return tmp_path / "trace.parquet"

    return store
