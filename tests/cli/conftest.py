import json
from dataclasses import dataclass

import pytest

from kvtune.cli.main import main


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out)


@pytest.fixture
def kvtune(capsys):
    """Run a command in this process. Strings are split at spaces, and paths stay whole."""

    def run(*parts):
        argv = [w for p in parts for w in (p.split() if isinstance(p, str) else [str(p)])]
        with pytest.raises(SystemExit) as stop:
            main(argv)
        return Finished(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def letters(tmp_path):
    """Write a trace of one-block prompts, a second apart."""

    def write(prompts, name="trace.jsonl"):
        rows = (
            {"timestamp": 1000 * i, "input_length": 512, "output_length": 0, "hash_ids": [ord(c)]}
            for i, c in enumerate(prompts)
        )
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write
