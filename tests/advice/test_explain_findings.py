"""Planted breaks, in traces of ids and in logs with text, and the report around the findings."""

import json
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from kvtune.advice.explain.explain import Inquiry, explain
from kvtune.records.choices import BreakKind
from kvtune.sim.sweep import Sweeper
from kvtune.traces.load import load_trace
from kvtune.traces.shaping import select
from kvtune.traces.synth.generate import generate

SEEDS = range(20)
UNLABELLED = {"conversation": None, "turn": None}
IN_THE_SYSTEM_PROMPT = [BreakKind.VARYING_VALUE, BreakKind.REORDERED, BreakKind.NEW_VERSION]


def explained(trace):
    return explain(trace, Inquiry(None, is_unlimited=True), Sweeper())


def shared_tokens(trace, *requests):
    """By walking the tree, apart from the code under test."""
    paths = []
    for run in trace.last_run[list(requests)]:
        paths.append(set())
        while run >= 0:
            paths[-1].add(run)
            run = trace.tree.parent[run]
    blocks = np.diff(trace.tree.first_block)[list(paths[0] & paths[1])]
    return blocks.sum() * trace.block_tokens


def is_found(trace, **dropped):
    truth, findings = (
        trace.origin.settings["planted"],
        explained(replace(trace, **dropped)).findings,
    )
    if not findings:
        return False
    top, position_tokens = findings[0], truth["position_tokens"]
    if position_tokens is None:  # it differs by conversation
        own = np.flatnonzero(trace.conversation == trace.conversation[top.example_request])
        position_tokens = shared_tokens(trace, *own[own <= top.example_request][-2:])
    return (
        top.kind == truth["kind"]
        and top.tenant == (None if "tenant" in dropped else truth["tenant"])
        and abs(top.since_s - truth["since_s"]) <= 0.05 * trace.arrival_s[-1]
        and abs(top.position_tokens - position_tokens) <= trace.block_tokens
    )


@pytest.mark.parametrize("kind", BreakKind)
@pytest.mark.parametrize("workload", ["chat", "agent"])
def test_planted_breaks_are_found(workload, kind):
    traces = [generate(workload, requests=3000, seed=seed, planted=kind) for seed in SEEDS]
    assert sum(map(is_found, traces)) >= 19
    if kind in IN_THE_SYSTEM_PROMPT and workload == "chat":
        assert sum(is_found(trace, **UNLABELLED, tenant=None) for trace in traces) >= 19


@pytest.mark.parametrize("workload", ["chat", "agent", "rag", "shared-prefix"])
def test_clean_traffic_has_no_findings_even_if_it_starts_midway(workload):
    findings = 0
    for seed in SEEDS:
        trace = generate(workload, requests=3000, seed=seed)
        trace = select(trace, np.arange(3000) >= 1000 * (seed % 2))
        findings += len(explained(replace(trace, **UNLABELLED) if seed % 3 else trace).findings)
    assert findings <= 1


@cache
def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10_000)}" for _ in range(count))


def body_of(tenant, conversation, turn, time_s, fault):
    tools = [
        {"type": "function", "function": {"name": f"tool{n}", "description": words(n, 60)}}
        for n in range(6 * (tenant == "globex"))
    ]
    clock = f"{time_s:07.1f}" if fault == "varying_value" else "unknown"
    system = f"You help {tenant}. Now is {clock}. {words(tenant, 300)}"
    system = system.replace("You help", "Please assist") if fault == "new_version" else system
    messages = []
    for n in range(turn + 1):
        has_reasoning = fault != "dropped_reasoning" or n == turn - 1
        thought = f"<think>{words(f't{conversation}.{n}', 40)}</think>" * has_reasoning
        note = f"[turn {turn}] " * (fault == "rewritten_history" and n == 0)
        messages += [
            {"role": "user", "content": words(f"q{conversation}.{n}", 60)},
            {"role": "assistant", "content": note + thought + words(f"a{conversation}.{n}", 80)},
        ]
    messages = messages[:-1][-3:] if fault == "sliding_history" else messages[:-1]
    if fault == "reordered":
        random.Random(time_s).shuffle(tools)
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *messages]}
    return (
        body | {"user": tenant, "timestamp": 1.8e9 + time_s} | ({"tools": tools} if tools else {})
    )


def write_log(path, since_s=900, **faults):
    """Three tenants open a conversation of five turns every 30 s, for half an hour."""
    starts = [(10.0 * n, ("acme", "globex", "initech")[n % 3], n) for n in range(180)]
    calls = sorted((s + 21 * turn, name, n, turn) for s, name, n in starts for turn in range(5))
    bodies = (
        body_of(name, n, turn, time_s, faults.get(name) if time_s >= since_s else None)
        for time_s, name, n, turn in calls
    )
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path


@pytest.fixture(scope="module")
def two_faults(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "log.jsonl"
    return write_log(path, acme="varying_value", globex="reordered")


@pytest.mark.parametrize("since_s", [0, 900])
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("varying_value", "of the system message"),
        ("reordered", "tool 1 (tool"),
        ("sliding_history", "message 2 (user)"),
        ("rewritten_history", "message 3 (assistant)"),
        ("dropped_reasoning", "(assistant)"),
    ],
)
def test_text_names_the_message_or_the_tool(kvtune, tmp_path, kind, place, since_s):
    log = write_log(tmp_path / "log.jsonl", since_s, globex=kind)
    (finding,) = kvtune("explain", log, "--json").document["findings"]
    assert (finding["kind"], finding["tenant"], finding["confidence"]) == (kind, "globex", "high")
    assert finding["since_s"] == pytest.approx(since_s, abs=90)
    assert place in finding["place"]
    assert finding["text"] is None


def test_a_clean_log_has_none_and_a_new_version_is_no_fault(kvtune, tmp_path):
    gate = "--json --max-changed-prefix 0.001"
    assert kvtune("explain", write_log(tmp_path / "a.jsonl"), gate).document["findings"] == []
    done = kvtune("explain", write_log(tmp_path / "b.jsonl", acme="new_version"), gate)
    (finding,) = done.document["findings"]
    assert (done.code, finding["kind"], finding["tenant"]) == (0, "new_version", "acme")


def test_the_report_opens_with_the_worst_fault_and_fits_a_screen(kvtune, two_faults):
    done = kvtune(
        "explain", two_faults, "--model llama-3.1-8b --hbm 1GiB --max-changed-prefix 0.05"
    )
    text = " ".join(done.out.split())
    assert done.code == 1
    assert len(done.out.splitlines()) <= 30
    assert "prompts of tenant globex reorder tools" in text[:80]
    assert "acme differ from token 6 of the system message on, since 15 min in" in text
    assert "GPU-hours a day" in text
    detailed = kvtune("explain", two_faults, "--json --details")
    assert detailed.document["findings"]
    assert "Now is" not in detailed.out


def test_text_is_quoted_on_request_and_stays_text(kvtune, two_faults, tmp_path):
    hostile = two_faults.read_text().replace("Now is", "<b>\\u001b[2J").replace('"acme"', '"<i>a"')
    (log := tmp_path / "log.jsonl").write_text(hostile)
    page, metrics = tmp_path / "page.html", tmp_path / "metrics.prom"
    done = kvtune("explain", log, "--show-text --details --html", page, "--prometheus", metrics)
    assert "<b>" in done.out
    assert "\x1b" not in done.out
    assert "&lt;b&gt;" in page.read_text()
    assert "<i>a" not in page.read_text()
    assert 'cause="changed_prefix",command="explain",model="",tenant="<i>a"' in metrics.read_text()


@pytest.mark.parametrize("command", ["analyze", "recommend --model llama-3.1-8b"])
def test_other_commands_point_here_when_prompts_are_the_limit(
    kvtune, two_faults, tmp_path, command
):
    name, _, options = command.partition(" ")
    assert "`kvtune explain`" in kvtune(name, two_faults, options).err
    assert "explain" not in kvtune(name, write_log(tmp_path / "clean.jsonl"), options).err


def test_tenants_are_bounded_and_a_release_that_breaks_all_of_them_is_one_finding():
    trace = generate("chat", requests=3000, planted=BreakKind.VARYING_VALUE)
    report = explained(replace(trace, tenant=trace.conversation, tenant_ids=()))
    assert len(report.tenants) == 21
    assert sum(each.input_tokens for each in report.tenants) == trace.input_tokens.sum()
    assert [(each.kind, each.tenant) for each in report.findings] == [("varying_value", None)]


def test_mooncakes_conversations_have_no_fault(shared):
    assert explained(load_trace([shared / "traces/mooncake/conversation.jsonl"])).findings == []
