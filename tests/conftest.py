import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public traces, model configs and golden results."""
    default = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("KVTUNE_SHARED", default))
    if not (folder / "golden").is_dir():
        pytest.skip(f"no reference data in {folder}; set KVTUNE_SHARED")
    return folder
