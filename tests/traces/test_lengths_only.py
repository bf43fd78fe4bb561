from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from kvtune.traces.load import load_trace
from tests.support.shared_data import golden_rows
from tests.traces.samples import warnings

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
BURSTGPT = (
    "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,s1,3,GPT-4,100,10,110,Conversation log\n"
    "15,,2,ChatGPT,200,0,200,API log\n"
    "45,s1,4,GPT-4,300,30,330,Conversation log\n"
    "105,s2,1,GPT-4,400,40,440,Conversation log\n"
)


@pytest.fixture
def burstgpt(tmp_path):
    path = tmp_path / "burst.csv"
    path.write_text(BURSTGPT)
    return path


@pytest.mark.parametrize(
    ("sample", "name"), [("azure_code.csv", "azure"), ("burstgpt_3_rows.csv", "burstgpt")]
)
def test_the_public_samples(shared, sample, name):
    (golden,) = (row for row in golden_rows(shared, "format_samples") if row["sample"] == sample)
    trace = load_trace([shared / "traces/formats" / sample])
    assert (len(trace), trace.origin.settings["format"]) == (int(golden["requests"]), name)
    assert not trace.origin.has_ids


def test_burstgpt_is_read_by_column_name(load):
    trace = load(BURSTGPT)
    assert trace.arrival_s.tolist() == [0, 10, 40, 100]
    assert trace.duration_s.tolist() == [3, 2, 4, 1]
    assert trace.conversation.tolist() == [0, -1, 0, 1]
    assert trace.model.names == ("GPT-4", "ChatGPT")
    assert trace.request_type.names == ("Conversation log", "API log")
    assert "1 in all" in warnings(trace)["failed_requests"]


def test_azure_keeps_seven_digits_of_a_second(load):
    rows = "2023-11-16 19:00:01.0000001,900,3\r\n2023-11-16 20:00:01.0000003+01:00,9,1\r\n"
    assert load(AZURE + rows).arrival_s.tolist() == [0, 2e-7]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(0, 10**7), st.integers(16, 9999), st.integers(0, 999)), min_size=1
    )
)
def test_each_prompt_has_blocks_of_its_own(load, requests):
    start = datetime(2023, 11, 16)
    azure = AZURE + "".join(f"{start + timedelta(seconds=t)},{i},{o}\r\n" for t, i, o in requests)
    burst = "Timestamp,Model,Request tokens,Response tokens\n"
    burst += "".join(f"{t},m,{i},{o}\n" for t, i, o in requests)
    times, inputs, outputs = zip(*sorted(requests, key=lambda request: request[0]), strict=True)
    for trace in (load(azure), load(burst)):
        assert trace.arrival_s.tolist() == [time - times[0] for time in times]
        assert (tuple(trace.input_tokens), tuple(trace.output_tokens)) == (inputs, outputs)
        assert trace.unique_blocks == sum(tokens // 16 for tokens in inputs)


def test_analyze_gives_lengths_and_arrivals_but_no_reuse(kvtune, burstgpt, tmp_path):
    store = tmp_path / "store.parquet"
    ingested = kvtune("ingest", burstgpt, "-o", store)
    assert ingested.code == 0
    assert "distinct" not in ingested.out
    for source in (burstgpt, store):
        report = kvtune("analyze", source, "--capacity 9blocks --json").document
        Draft202012Validator(kvtune("schema analyze").document).validate(report)
        talks, arrivals = report["conversations"], report["arrivals"]
        unknown = [report[key] for key in ("unlimited", "reuse_time_s", "blocks_used_once_ratio")]
        unknown += [talks["footprint_blocks"], talks["top_tenth_footprint_ratio"]]
        assert [*unknown, report["trace"]["unique_blocks"]] == [None] * 6
        assert report["capacity_needed"] == report["lru_curve"] == report["working_set"] == []
        assert report["request_input_tokens"]["mean"] == 250
        assert (arrivals["requests_per_s"], arrivals["busiest_minute_requests"]) == (0.04, 3)
        assert (arrivals["gap_s"]["p50"], arrivals["gap_s"]["max"]) == (30, 60)
        assert (talks["count"], talks["turn_gap_s"]["max"]) == (3, 40)
        codes = [warning["code"] for warning in report["warnings"]]
        assert codes == ["lengths_only", "failed_requests", "option_without_effect"]


def test_the_page_shows_no_figure_of_reuse(kvtune, tmp_path):
    (tmp_path / "one.csv").write_text(AZURE + "2023-11-16 19:00:01,900,31\r\n")
    page = kvtune("analyze", tmp_path / "one.csv").out
    assert page.startswith("Reuse is unknown")
    assert "900" in page
    assert not any(word in page for word in ("%", "block", "LRU", "onversation"))


@pytest.mark.parametrize("command", ["replay", "recommend", "validate"])
def test_commands_that_need_reuse_refuse(kvtune, burstgpt, letters, tmp_path, command):
    sizes, plan = "--model llama-3.1-8b --hbm 9blocks", tmp_path / "plan.json"
    options = {
        "replay": ["--policy lru --capacity 9blocks"],
        "recommend": [sizes],
        "validate": ["--device cpu --plan", plan],
    }
    if command == "validate":
        plan.write_text(kvtune("recommend", letters("ABA"), sizes, "--json").out)
    run = kvtune(command, burstgpt, *options[command])
    assert (run.code, run.out, run.err.count("error:")) == (2, "", 1)
    assert all(part in run.err for part in (command, "only token counts", "kvtune analyze"))


def test_a_store_quotes_nothing_from_a_skipped_line(kvtune, tmp_path):
    raw, store = tmp_path / "raw.csv", tmp_path / "store.parquet"
    raw.write_text("time_s,input_tokens,output_tokens,tenant\n0,32,1,ann@x\n1,my secret,1,bo@x\n")
    assert "my secret" in kvtune("ingest", raw, "-o", store).err
    assert kvtune("ingest", raw, "--skip-bad-lines -o", store).code == 0
    stored = load_trace([store])
    assert "1 in all" in warnings(stored)["skipped_lines"]
    assert "raw.csv, line 3" in warnings(stored)["skipped_lines"]
    assert not any(text in repr(stored) for text in ("my secret", "ann@x"))
