"""Names from users stay text in every output."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from kvtune.records.common import Document
from kvtune.records.replay import ReplayResult
from kvtune.reports.markdown import render_markdown
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.per_request import PerRequestCsv

NAME = '[red]a|`b` <img src=x> @team [c](d) "q\\" \x1b[2J\n\u202e'
SHOWN = '[red]a|`b` <img src=x> @team [c](d) "q\\" \\x1b[2J\\n\\u202e'
PIECES = [*"\\`*_~[]()<>&|@#$!-+=.: a1", "&lt;", "<b>", "---", "www.a.b", "https://a.b", "@a"]
SHAPE = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 256,
}


def inline_runs(markdown):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    return [token.children for token in tokens if token.type == "inline"]


def text_of(run):
    return "".join(child.content for child in run if child.type in ("text", "code_inline"))


@pytest.fixture
def analyze(kvtune, letters, tmp_path, monkeypatch):
    """The model's name reaches the report, and the file's name a warning."""
    monkeypatch.chdir(tmp_path)

    def run(options, name=NAME):
        trace, model = letters("ABAB", f"{name}.jsonl"), tmp_path / f"{name}.json"
        trace.write_text(trace.read_text() + "broken\n")
        model.write_text(json.dumps(SHAPE))
        done = kvtune("analyze", trace, "--skip-bad-lines --model", model, options)
        assert done.code == 0, done.err
        return done

    return run


def test_terminal(analyze):
    run = analyze("")
    assert SHOWN in " ".join(run.out.split())
    assert "<img src=x> @team" in run.err
    assert not {"\x1b", "\u202e"} & set(run.out + run.err)


@pytest.mark.parametrize("option", ["--{}", "--hit-rule={}", "--policy={}"])
def test_usage_errors(kvtune, option):
    run = kvtune("replay t --policy lru --capacity 1blocks", Path(option.format("x\x1b]0;x\x07")))
    assert run.code == 2
    assert "\\x1b]0" in run.err
    assert "\x1b" not in run.err


def test_markdown(analyze):
    runs = inline_runs(analyze("--markdown -").out)
    assert sum("<img src=x> @team" in text_of(run) for run in runs) >= 2
    assert any(text_of(run).startswith(f"{SHOWN}, 4 requests") for run in runs)
    assert any(f"Model: {SHOWN}," in text_of(run) for run in runs)
    children = [child for run in runs for child in run]
    assert {c.type for c in children} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not any("@" in c.content for c in children if c.type == "text")


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
@example("1. a")
@example("-- -")
@example("+")
@example("a\\|b")
def test_any_text_reads_back_from_any_place_in_markdown(text):
    page = Page(
        text, [Section(text, [text, Bullets([text]), Table([text], [[text]])])], subject=text
    )
    document = Document(command="analyze", settings={"model": text}, warnings=[])
    runs = inline_runs(render_markdown(document, page))
    for run in [*runs[1:8], runs[-1]]:
        assert text_of(run) == text.strip()
        prose = [child.content for child in run if child.type == "text"]
        assert not any(sign in part for part in prose for sign in ("@", "#", "$", "://", "www."))


def test_metric_labels(analyze):
    families = text_string_to_metric_families(analyze("--prometheus -").out)
    assert {sample.labels["model"] for family in families for sample in family.samples} == {SHOWN}


def test_html(analyze):
    html = analyze("--html -").out
    assert "&lt;img src=x&gt;" in html
    assert "<img src=x>" not in html


def test_a_name_that_is_not_utf8(analyze):
    run = analyze("--json --markdown m --prometheus p --html h", os.fsdecode(b"caf\xe9"))
    assert run.document["model"]["name"] == "caf\\udce9"
    assert all("\\udce9" in Path(name).read_text() for name in "mph")


@pytest.mark.parametrize(
    ("policy", "cell"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-2", "'-2"), ('a,"b"\n=c', 'a,"b"\\n=c')],
)
def test_csv(policy, cell):
    stream = io.BytesIO()
    result = ReplayResult(1, None, 0, 0, 0, None, policy, 0, 0, 0, None, 0)
    PerRequestCsv(stream).add(result, np.array([5]))
    assert list(csv.reader(io.StringIO(stream.getvalue().decode())))[1:] == [[cell, "1", "0", "5"]]
