"""`validate --url` against a mock that refuses, hangs, breaks off and talks back."""

import _thread
import json

import pytest

from tests.support.html_reports import MARKUP, Report
from tests.support.mock_openai import serving

KEY = "sk-0123456789abcdefghij"
TOO_LONG = (400, json.dumps({"error": {"message": "The maximum context length is 100 tokens."}}))


def failures(run):
    return {each["kind"]: each["requests"] for each in run.document["server"]["failures"]}


FAULTS = [
    ((401, ""), "unauthorized"),
    (TOO_LONG, "too_long"),
    ((400, "bad"), "refused"),
    ((429, ""), "rate_limited"),
    ((500, "<html>"), "server_error"),
    ((307, ""), "redirected"),
    ((200, '{"choices": []}'), "broken_stream"),
    ("error", "server_error"),
    ("cut", "broken_stream"),
    ("garbage", "broken_stream"),
    ("hang up", "broken_stream"),
]


@pytest.mark.parametrize(("fault", "kind"), FAULTS)
def test_a_failure_is_counted_and_predicted_as_the_server_saw_it(validate, mock, plan, fault, kind):
    """A document's first request fails. If it was refused, its second can't hit."""
    server = mock(fault=lambda number, body: fault if number == 3 else None)
    run = validate(server, plan(150), "--json")
    assert (failures(run), run.document["server"]["answered_requests"]) == ({kind: 1}, 59)
    arm = run.document["arms"][0]
    assert arm["measured_hit_tokens"] == 640 * (47 if isinstance(fault, tuple) else 48)
    if fault[0] != 200:  # which looks as if it was served
        assert arm["simulated_hit_tokens"] == arm["measured_hit_tokens"]
        assert run.document["verdict"] == "confirmed"


def test_a_hang_times_out(validate, mock):
    server = mock(fault=lambda number, body: "hang" if number == 1 else None)
    assert failures(validate(server, "--requests 3 --timeout 3s --json")) == {"timeout": 1}


def test_many_failures_allow_no_verdict_and_fit_a_screen(validate, mock, plan):
    faults = dict(enumerate(fault for fault, _ in FAULTS))
    run = validate(mock(fault=lambda number, body: faults.get(number)), plan(150))
    assert run.code == 0
    assert run.out.startswith("Inconclusive: 11 of 60 requests failed")
    assert len(run.out.splitlines()) <= 24


def test_sending_stops_when_all_fail(validate, mock, plan, tmp_path):
    server = mock(fault=lambda number, body: (500, ""))
    run = validate(server, plan(150), "--json --html", tmp_path / "report.html")
    assert (run.code, failures(run), len(server.bodies)) == (0, {"server_error": 20}, 20)
    assert run.document["arms"][0]["measured_time_s"] is None


def test_long_prompts_do_not_stop_the_rest(validate, mock):
    server = mock(fault=lambda number, body: TOO_LONG if number < 30 else None)
    assert validate(server, "--json").document["server"]["answered_requests"] == 30


@pytest.mark.parametrize("answered", [0, 30])
def test_ctrl_c_gives_a_partial_report(validate, mock, plan, answered):
    def interrupt(number, body):
        if number == answered:
            _thread.interrupt_main()
            return "hang"
        return None

    run = validate(mock(fault=interrupt), plan(150), "--json")
    assert (run.code, run.document["verdict"]) == (130, "inconclusive")
    assert (failures(run), run.document["server"]["answered_requests"]) == (
        {"interrupted": 1},
        answered,
    )
    assert run.document["arms"][0]["simulated_hit_tokens"] == 640 * max(answered - 12, 0)


def test_a_server_that_refuses_ignore_eos_gets_none(validate, mock):
    refusal = (400, "Unrecognized request argument supplied: ignore_eos")
    server = mock(fault=lambda number, body: refusal if "ignore_eos" in body else None)
    assert (failures(validate(server, "--json")), len(server.bodies)) == ({}, 61)


def test_it_talks_to_no_other_server(validate, kvtune, rounds, mock, monkeypatch):
    other = mock(metrics="vllm")
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url)
    monkeypatch.setenv("no_proxy", "")
    server = mock(redirect_to=other.url, fault=lambda number, body: (307, ""))
    assert failures(validate(server, "--json")) == {"redirected": 20}
    run = kvtune("validate", rounds, "--url", f"{server.url}/moved")
    assert (run.code, "no redirect is followed" in run.err) == (2, True)
    assert other.calls == []


def test_the_key_is_sent_and_never_shown(validate, mock, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    escaped = KEY.replace("a", "\\u0061")
    faults = {
        0: (500, f"Bearer {KEY}"),
        1: (400, f'{{"error": {{"message": "{escaped}"}}}}'),
        2: (429, f"{KEY[:9]}...{KEY[-7:]} " + "x" * 170 + KEY),
        3: (403, KEY[-4:]),
    }
    server = mock(key=KEY, models=(KEY,), fault=lambda number, body: faults.get(number))
    files = [tmp_path / kind for kind in ("html", "markdown", "prometheus")]
    run = validate(server, "--json", *(f"--{file.name} {file}" for file in files))
    assert run.document["server"]["answered_requests"] == 56
    for text in (run.out, run.err, files[1].read_text(), files[2].read_text()):
        assert not [piece for piece in ("sk-012", "89abcd", "ghij") if piece in text]
    assert "sk-012" not in files[0].read_text()


@pytest.mark.parametrize("key", ["", "sk-wrong-key", "sk-wrong\nkey"])
def test_a_wrong_key_is_refused_before_any_load(validate, mock, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    run = validate(server := mock(key=KEY))
    assert (run.code, server.bodies) == (2, [])
    assert "OPENAI_API_KEY" in run.err
    assert "sk-wrong" not in run.err


@pytest.mark.parametrize(
    "form", ["http://me:secret@{}", "http://{}?key=secret", "me:secret@{}", "http://{}:secret"]
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(kvtune, rounds, mock, form):
    server = mock()
    run = kvtune("validate", rounds, "--url", form.format(server.url.removeprefix("http://")))
    assert (run.code, server.calls, "secret" in run.err) == (2, [], False)


def test_server_text_stays_text(validate, mock, tmp_path):
    text = f"\x1b[2J[bold]{MARKUP}"
    server = mock(models=(text,), fault=lambda number, body: None if number else (500, text))
    run = validate(server, "--details --html", tmp_path / "h", "--markdown", tmp_path / "m")
    assert "\x1b" not in run.out
    assert "\\x1b[2J[bold]</script>" in run.out
    page = Report((tmp_path / "h").read_text())
    assert page.of("img") == []
    assert any(MARKUP in item for item in page.of("li"))
    assert '<img src="x">' not in (tmp_path / "m").read_text()


def test_a_server_that_is_gone_is_exit_3(validate):
    with serving() as server:
        pass
    run = validate(server)
    assert (run.code, "doesn't answer" in run.err) == (3, True)


def test_one_of_several_models_must_be_named(validate, mock):
    server = mock(models=("small", "large"))
    assert "small, large. Name one with --served-model" in validate(server).err
    assert "Did you mean 'large'?" in validate(server, "--served-model larg").err
    validate(server, "--served-model large --requests 1")
    assert [body["model"] for body in server.bodies] == ["large"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--plan is missing"),
        ("--plan p --one-at-a-time", "Add --url"),
        ("--url {} --device cpu", "--device is for a replay"),
        ("--url {} --write-calibration {}", "Add --plan"),
        ("--url {} --timeout 0", "--timeout is 0"),
    ],
)
def test_options_that_do_not_go_together(kvtune, rounds, mock, tmp_path, options, words):
    server = mock()
    run = kvtune("validate", rounds, options.format(server.url, tmp_path / "c.json"))
    assert (run.code, words in run.err, server.calls) == (2, True, [])
