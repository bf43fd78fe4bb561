import io
import json
from types import SimpleNamespace

import pytest

from kvtune.advice.gates import Limits, check_gates
from kvtune.commands.goals import GateOptions
from kvtune.errors import InputError

SETTINGS = {"objective": "prefill-time", "model": "a", "gpu": "h100", "hbm_blocks": 10}


def plan(hit_ratio, time_s):
    return {"token_hit_ratio": hit_ratio, "prefill_time_s": time_s}


def report(recommended, running=None, tokens=1000, regret=0.0, **settings):
    return SimpleNamespace(
        recommended=SimpleNamespace(**recommended, input_tokens=tokens, goals=[]),
        running=running and SimpleNamespace(**running, input_tokens=tokens, goals=[]),
        regret_ratio=regret,
        settings=SETTINGS | settings,
    )


def baseline_text(recommended, tokens=1000, **more):
    common = {"command": "recommend", "settings": SETTINGS, "warnings": []}
    return json.dumps(
        common | {"trace": {"input_tokens": tokens}, "recommended": recommended} | more
    )


@pytest.fixture
def against(tmp_path):
    def limits(recommended, max_regression=None, **more):
        path = tmp_path / "old.json"
        path.write_text(baseline_text(recommended, **more), encoding="utf-16")
        return GateOptions(baseline=str(path), max_regression=max_regression).limits()

    return limits


def verdicts(report, limits):
    return {gate.name: (gate.passed, round(gate.value, 9)) for gate in check_gates(report, limits)}


def test_no_limits_give_no_gates():
    assert check_gates(report(plan(0, 1)), GateOptions().limits()) == []


def test_the_hit_ratio_is_the_running_configurations_if_stated():
    limits = Limits(min_hit_ratio=0.5)
    assert verdicts(report(plan(0.5, 1)), limits) == {"min_hit_ratio": (True, 0.5)}
    assert verdicts(report(plan(0.5, 1), plan(0.4, 2)), limits) == {"min_hit_ratio": (False, 0.4)}


@pytest.mark.parametrize(
    ("regret", "limit", "passed"), [(0.05, 0.05, True), (0.06, 0.05, False), (0.01, 0, False)]
)
def test_regret(regret, limit, passed):
    gates = verdicts(report(plan(0.5, 1), regret=regret), Limits(max_regret=limit))
    assert gates == {"max_regret": (passed, regret)}


def test_a_longer_trace_is_no_regression(against):
    assert verdicts(report(plan(0.5, 30), tokens=3000), against(plan(0.5, 10))) == {
        "baseline_hit_ratio": (True, 0),
        "baseline_prefill_time": (True, 0),
    }


def test_a_shorter_trace_hides_no_regression(against):
    worse = report(plan(0.45, 6), tokens=500)
    assert verdicts(worse, against(plan(0.5, 10))) == {
        "baseline_hit_ratio": (False, 0.1),
        "baseline_prefill_time": (False, 0.2),
    }
    assert all(gate.passed for gate in check_gates(worse, against(plan(0.5, 10), 0.2)))


def test_a_baseline_without_hits_can_only_be_bettered(against):
    assert verdicts(report(plan(0.2, 8)), against(plan(0, 10))) == {
        "baseline_hit_ratio": (True, -1),
        "baseline_prefill_time": (True, -0.2),
    }


def test_a_running_configuration_is_what_gets_compared(against):
    new = report(plan(0.6, 10), plan(0.3, 10))
    both = verdicts(new, against(plan(0.6, 10), running=plan(0.4, 10)))
    assert both["baseline_hit_ratio"] == (False, 0.25)
    gate = check_gates(new, against(plan(0.6, 10)))[0]
    assert (gate.passed, gate.value) == (False, 0.5)
    assert "only one of them states a running configuration" in gate.message


def test_a_changed_setup_is_named(against):
    limits = against(plan(0.5, 1))
    assert "differ" not in check_gates(report(plan(0.5, 1)), limits)[0].message
    message = check_gates(report(plan(0.5, 1), gpu="h200", dram_blocks=7), limits)[0].message
    assert message.endswith("gpu was h100 and is h200; dram_blocks was not set and is 7.")


def test_a_baseline_may_be_piped(monkeypatch):
    piped = io.BytesIO(baseline_text(plan(0.5, 1), tokens=77).encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert GateOptions(baseline="-").limits().baseline.trace.input_tokens == 77


def test_a_baseline_from_another_command_is_refused(against):
    with pytest.raises(InputError, match=r"--baseline .*old\.json: is the output of 'analyze'"):
        against(plan(0.5, 1), command="analyze")


def test_a_tolerance_without_a_baseline_is_not_dropped_in_silence():
    (warning,) = GateOptions(max_regression=0.1).gate_warnings()
    assert "not checked without --baseline" in warning.message
