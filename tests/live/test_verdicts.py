"""`validate --url` against a mock. The 60 prompts of `rounds` have 660 tokens each."""

import json
import threading
import time

import pytest

import kvtune as api
from kvtune.live.verdict import judge_hits
from kvtune.traces.store import write_store
from tests.support.traces import trace_of

ALL_HITS = 48 * 640


def codes(document):
    return [warning["code"] for warning in document["warnings"]]


def hits(document):
    return [
        (a["name"], a["simulated_hit_tokens"], a["measured_hit_tokens"]) for a in document["arms"]
    ]


@pytest.mark.parametrize("pace", ["--one-at-a-time", ""])
def test_a_true_plan_is_confirmed(validate, mock, plan, pace):
    server = mock(pool_pages=150)
    run = validate(server, plan(150), "--json", pace=pace)
    assert (run.code, run.document["verdict"]) == (0, "confirmed")
    assert hits(run.document) == [("plan", ALL_HITS, ALL_HITS), ("half-hbm", 0, None)]
    assert run.document["server"]["token_hit_ratio"] == pytest.approx(ALL_HITS / 39_600)
    assert run.document["settings"]["concurrency"] == (1 if pace else None)
    assert {(body["max_tokens"], body["ignore_eos"]) for body in server.bodies} == {(4, True)}
    assert set(server.calls) == {"/v1/models", "/v1/completions", "/metrics"}


def test_a_second_run_hits_nothing_of_the_first(validate, mock):
    server = mock()
    for _ in range(2):
        assert hits(validate(server, "--json").document) == [("unlimited", ALL_HITS, ALL_HITS)]


def test_a_smaller_pool_is_refuted(validate, mock, plan):
    run = validate(mock(pool_pages=100), plan(150))
    assert run.code == 1
    assert run.out.startswith("Refuted: the server hit 0.0% of the input tokens")


def test_a_forgotten_policy_is_refuted(validate, mock, plan):
    run = validate(mock(pool_pages=100), plan(100, "random"), "--json")
    assert (run.code, run.document["verdict"]) == (1, "refuted")
    assert hits(run.document)[1] == ("default", 0, None)
    assert "like the engine's default" in run.document["server"]["reason"]


def test_a_run_that_fills_no_cache_confirms_nothing(validate, mock, plan):
    run = validate(mock(), plan(1000), "--json")
    assert (run.code, run.document["verdict"]) == (0, "inconclusive")
    assert "can't tell them apart" in run.document["server"]["reason"]
    assert "half its HBM hits as much as the plan" in run.err


@pytest.mark.parametrize(
    ("served", "predicted", "rival", "verdict"),
    [
        (0.395, 0.40, 0.30, "confirmed"),
        (0.385, 0.40, 0.30, "inconclusive"),
        (0.375, 0.40, 0.30, "refuted"),
        (0.385, 0.40, 0.385, "refuted"),
        (0.393, 0.40, 0.385, "inconclusive"),  # it fits both
        (0.407, 0.40, 0.395, "inconclusive"),  # it fits the plan by luck
        (0.45, 0.40, 0.30, "inconclusive"),
        (0.45, 0.40, 0.45, "refuted"),  # a plan that gives up hits for compute
    ],
)
def test_the_tolerances(served, predicted, rival, verdict):
    assert judge_hits(served, predicted, rival, "default")[0] == verdict


@pytest.mark.parametrize(
    ("metrics", "usage"),
    [("vllm", "plain"), ("old-vllm", None), ("sglang", "plain"), ("vllm", "zeros")],
)
def test_metrics_alone_suffice(validate, mock, plan, metrics, usage):
    server = mock(pool_pages=150, metrics=metrics, usage=usage)
    for _ in range(2):  # the second time, the counters don't start at zero
        report = validate(server, plan(150), "--json").document
        assert (report["verdict"], report["server"]["hit_source"]) == ("confirmed", "metrics")
        assert hits(report)[0] == ("plan", ALL_HITS, ALL_HITS)


def test_sglang_without_a_hit_has_no_counter_and_is_refuted(validate, mock, plan):
    assert validate(mock(pool_pages=100, metrics="sglang", usage=None), plan(150)).code == 1


def test_without_usage_or_metrics_it_names_the_flags(validate, mock, plan):
    run = validate(mock(usage=None), plan(150), "--json")
    assert (run.code, run.document["verdict"]) == (0, "inconclusive")
    assert hits(run.document)[0] == ("plan", ALL_HITS, None)
    assert "--enable-prompt-tokens-details" in run.document["server"]["reason"]
    assert run.document["server"]["measured"]["ttft_p50_s"] > 0


@pytest.mark.parametrize(("usage", "hit_tokens"), [("details", ALL_HITS), ("plain", None)])
def test_other_traffic_is_noticed(validate, mock, plan, usage, hit_tokens):
    server = mock(metrics="vllm", usage=usage, foreign_tokens=10)
    report = validate(server, plan(150), "--json").document
    assert (report["verdict"], report["server"]["other_input_tokens"]) == ("inconclusive", 600)
    assert hits(report)[0][2] == hit_tokens


def test_metrics_of_only_one_replica_are_not_believed(validate, mock, plan):
    server = mock(pool_pages=150, metrics="vllm", usage="plain", foreign_tokens=-320)
    report = validate(server, plan(150), "--json").document
    assert (report["verdict"], report["server"]["hit_source"]) == ("inconclusive", None)
    assert "counted 20,400 input tokens where 39,600" in report["server"]["reason"]


def test_a_plan_from_size_is_held_to_its_goal(validate, mock, kvtune, rounds, tmp_path):
    options = "--model llama-3.1-8b --tp 1 --hbm 150blocks --slo ttft-p50=200ms --json"
    (path := tmp_path / "size.json").write_text(kvtune("size", rounds, options).out)
    run = validate(mock(first_token_s=0.3), "--json --plan", path, pace="")
    (goal,) = run.document["server"]["goals"]
    assert (goal["met"], goal["value_s"] > 0.3) == (False, True)
    is_late = "client_fell_behind" in codes(run.document)  # on a busy machine
    assert run.document["verdict"] == ("inconclusive" if is_late else "refuted")
    assert "latency_differs" in codes(run.document)
    assert validate(mock(), "--json --plan", path).document["server"]["goals"] == []

    on_device = kvtune("validate", rounds, "--device cpu --plan", path)
    assert (on_device.code, "is the output of 'size'" in on_device.err) == (2, True)


def test_the_load_is_announced_and_can_be_bounded(validate, mock):
    server = mock()
    run = validate(server, "--requests 26", pace="")
    assert f"26 requests to {server.url} over 500 ms: 17.2k input and 104 output" in run.err
    assert len(server.bodies) == 26
    assert run.out.startswith("The server hit 52.2% of the input tokens")  # 14 x 640 of 26 x 660
    assert validate(server, "--until 190ms --json").document["server"]["sent_requests"] == 10


def test_requests_are_never_sent_early(validate, mock):
    server, started_s = mock(), time.monotonic()
    validate(server, pace="")
    assert len(server.times_s) == 60
    assert [n for n, at_s in enumerate(sorted(server.times_s)) if at_s - started_s < n / 50] == []


def test_hundreds_of_streams_are_open_at_once(kvtune, mock, tmp_path):
    write_store(trace_of([[n] for n in range(400)], times_s=[0] * 400), tmp_path / "burst.parquet")
    server = mock(barrier=threading.Barrier(400))
    run = kvtune("validate", tmp_path / "burst.parquet", "--json --url", server.url)
    assert run.document["server"]["answered_requests"] == 400


def test_a_slow_client_says_so(validate, mock, monkeypatch):
    from kvtune.live.prompts import Prompts

    tokens_of = Prompts.of
    monkeypatch.setattr(Prompts, "of", lambda *a: threading.Event().wait(0.1) or tokens_of(*a))
    report = validate(mock(), "--requests 5 --json", pace="").document
    assert "client_fell_behind" in codes(report)
    assert report["server"]["late_p99_s"] >= 0.4


def test_turns_wait_for_answers_if_the_plan_says_so(kvtune, mock, plan, tmp_path):
    turns = trace_of([[1], [1, 2], [1, 2, 3]], times_s=[0, 0.01, 0.02], conversations=["a"] * 3)
    write_store(turns, path := tmp_path / "turns.parquet")
    server = mock(answer_s=0.2)
    run = kvtune("validate", path, "--json --url", server.url, plan(150, arrivals="after-answer"))
    assert server.times_s[2] - server.times_s[0] >= 0.4
    assert "plan_for_another_trace" in codes(run.document)


def test_generated_tokens_are_not_expected_to_hit(kvtune, mock, plan, tmp_path):
    """The second turn repeats the first's 2 blocks, and 2 of output that the server never wrote."""
    turns = trace_of([[1, 2], [1, 2, 3, 4, 5]], block_tokens=64, output_tokens=150, extra_tokens=1)
    write_store(turns, path := tmp_path / "turns.parquet")
    options = ("--count-generated --one-at-a-time --json", plan(150))
    report = kvtune("validate", path, "--url", mock().url, *options).document
    assert hits(report)[0] == ("plan", 128, 128)
    assert "output_not_sent_back" in codes(report)


def test_short_answers_are_reported(validate, mock):
    report = validate(mock(most_tokens=1), "--json").document
    assert "answers_ended_early" in codes(report)
    assert report["server"]["measured"]["tpot_mean_s"] is None


def test_no_calibration_comes_from_requests_that_overlap(validate, mock, plan, tmp_path):
    server = mock(barrier=threading.Barrier(60))
    run = validate(server, plan(150), "--json --write-calibration", tmp_path / "c.json", pace="")
    assert "calibration_not_written" in codes(run.document)
    assert not (tmp_path / "c.json").exists()


def test_the_python_api(mock, rounds):
    trace = api.load(rounds)
    advice = trace.recommend("llama-3.1-8b", hbm="150blocks", ignore_load=True)
    assert trace.validate(advice, url=mock().url, one_at_a_time=True).verdict == "confirmed"
    assert trace.validate(url=mock().url + "/v1/").server.answered_requests == 60
    sized = trace.size("llama-3.1-8b", "ttft-p50=1s", tp=1)
    with pytest.raises(api.InputError, match="--url"):
        trace.validate(sized, device="cpu")


@pytest.mark.parametrize("has_plan", [False, True])
def test_every_output(validate, kvtune, mock, plan, tmp_path, has_plan):
    from jsonschema import validate as check

    options = plan(150) * has_plan
    files = [f"--{kind} {tmp_path / kind}" for kind in ("html", "markdown", "prometheus")]
    lines = validate(mock(), options, *files).out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "Time to first token" in (tmp_path / "html").read_text()
    assert "77.6%" in (tmp_path / "markdown").read_text()
    gauges = (tmp_path / "prometheus").read_text()
    assert 'outcome="answered"} 60.0' in gauges
    assert 'source="measured"} 0.7757' in gauges
    document = json.loads(validate(mock(), options, "--json").out)
    check(document, kvtune("schema validate").document)
    assert (document["device"], document["max_attention_error"]) == ("server", None)
