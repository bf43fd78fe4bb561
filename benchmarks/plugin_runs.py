"""Run `plugin_child.py` under the Python that has vLLM, which needs none of kvtune's packages."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

_HERE = Path(__file__).resolve().parent


class Job(NamedTuple):
    workload: Mapping[str, Any]
    policy: str  # "plug-in", or one of vLLM's own
    capacity_blocks: int
    store_threshold: int = 0


def run_in_vllm(
    python: str, jobs: Sequence[Job], environment: Mapping[str, str]
) -> list[dict[str, Any]]:
    with TemporaryDirectory() as name:
        folder, orders = Path(name), []
        for number, job in enumerate(jobs):
            np.savez(folder / f"{number}.npz", **job.workload)
            orders.append(job._asdict() | {"workload": str(folder / f"{number}.npz")})
        (folder / "jobs").write_text(json.dumps(orders))
        subprocess.run(
            [python, _HERE / "plugin_child.py", folder / "jobs", folder / "results"],
            env={**os.environ, **environment, "PYTHONPATH": str(_HERE.parent)},
            stdout=subprocess.DEVNULL,  # vLLM's log
            check=True,
        )
        results: list[dict[str, Any]] = json.loads((folder / "results").read_text())
        return results
