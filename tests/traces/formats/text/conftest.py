import pytest

from tests.traces.formats.text.samples import save_tokenizer


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of the tiny tokenizer and its chat template."""
    return save_tokenizer(tmp_path_factory.mktemp("tiny"))
