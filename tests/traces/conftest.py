import json

import pytest

from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions


@pytest.fixture
def load(tmp_path):
    """Load bytes, text or a list of records as a file, with the given options."""

    def load(content, **options):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / "trace.jsonl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_trace([path], ReadOptions(**options))

    return load
