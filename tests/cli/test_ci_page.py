"""The examples in docs/ci.md, run as a reader would: in a shell, from top to bottom."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "ci.md").read_text()
GATES = ["min_hit_ratio", "max_regret", "baseline_hit_ratio", "baseline_prefill_time"]

pytestmark = pytest.mark.skipif(not shutil.which("jq"), reason="needs the jq program")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def job_steps():
    (workflow,) = blocks("yaml")
    steps = yaml.safe_load(workflow)["jobs"]["gates"]["steps"]
    return {step["name"]: step["run"] for step in steps if "run" in step}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A repository as the page describes it. Kernels come from the test suite's own cache."""
    (config,) = blocks("toml")
    monkeypatch.chdir(tmp_path)
    Path("kvtune.toml").write_text(config)
    Path("traces").mkdir()
    shutil.copy(ROOT / "sample_traces" / "shared-prefix.jsonl.gz", "traces")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}

    def run(script, code=0):
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == code, f"{script}\n{done.stderr}"
        return done.stdout

    return run


def read(name):
    return json.loads(Path(name).read_text())


def test_the_job_passes_and_every_example_works(shell):
    write_baseline, *examples = blocks("sh")
    shell(write_baseline)
    for name, script in job_steps().items():
        if name != "Install":
            shell(script)
    report = read("report.json")
    assert [gate["name"] for gate in report["gates"]] == GATES
    assert Path("summary.md").read_text().count("- Passed: ") == len(GATES)
    assert report["running"]["tiers"][1]["policy"] == "vllm-offload-arc"

    policies, flags, failed, hit_ratios, better, _ = map(shell, examples)
    assert re.match(r"hbm vllm-\w+\ndram vllm-offload-", policies)
    assert shlex.split(flags) == report["engine_args"] != []
    assert failed == ""
    assert all(0.2 <= ratio < 1 for ratio in json.loads(hit_ratios).values())
    results = json.loads(shell("kvtune replay --config kvtune.toml --json"))["results"]
    hit_tokens = {result["policy"]: result["hit_tokens"] for result in results}
    assert hit_tokens[better.strip()] == max(hit_tokens.values()) > min(hit_tokens.values())
    jsonschema.validate(report, read("recommend.schema.json"))


def test_the_job_fails_with_a_full_report_when_traffic_stops_repeating(shell, letters):
    write_baseline, _, _, failed_gates, *_ = blocks("sh")
    Path("traces/shared-prefix.jsonl.gz").unlink()
    letters("ABABABAB", "traces/day.jsonl")
    shell(write_baseline)
    letters("ABCDEFGH", "traces/day.jsonl")
    shell(job_steps()["Check the gates"], code=1)
    assert shell(failed_gates).split() == [gate for gate in GATES if gate != "max_regret"]
    assert Path("summary.md").read_text().count("- FAILED: ") == 3
