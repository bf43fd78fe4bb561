import io
import json
import subprocess

from kvtune.reports.page import Bullets, Chart, Page, Section, Table
from kvtune.reports.pages.phrases import command
from kvtune.reports.terminal import render_page


def drawn(*parts, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    return render_page(Page("answer", [Section("title", parts)]), stream).encode(encoding).decode()


def test_text_is_never_markup_or_an_escape_code():
    text = "[bold]:smile:\x1b[2J"
    output = drawn(text, Bullets([text]), Table([text], [[text]]))
    assert output.count("[bold]:smile:\\x1b[2J") == 4


def test_a_chart_fills_the_area_under_its_curve():
    rows = drawn(Chart([0, 5, 10], [3, 6, 6], "{:.0f}".format, "{:.0f}".format)).splitlines()[3:]
    top, bottom = (row.partition("|")[2] for row in (rows[0], rows[5]))
    assert set(bottom) == {"█"}
    assert top.index("█") == (len(top) + 1) // 2 - len(top) % 2
    assert rows[6].split()[::2] == ["0", "5", "10"]


def test_an_ascii_terminal_gets_ascii():
    assert "###" in drawn(Chart([0, 1], [1, 1], str, str), Table(["a"], [["b"]]), encoding="ascii")


def test_a_command_in_several_lines_pastes_as_one():
    argv = ["--size", "1 GiB", "--config", '{"a":{"b":"it\'s"}}']
    script = "printf '%s\\0' " + "\n".join(command(argv).lines)
    *words, config, _ = subprocess.check_output(["sh", "-c", script], text=True).split("\0")
    assert (words, json.loads(config)) == (argv[:3], {"a": {"b": "it's"}})


def test_no_color_turns_off_colour_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;36mtitle" in drawn()
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[1mtitle" in drawn()


def test_a_long_policy_is_split_at_its_parameters_only_where_room_is_short():
    policy = "s3fifo:small=0.05:ghost=2"
    assert policy in drawn(Table(["Policy", "Hit"], [[policy, "5%"]]))
    assert "\n  :small=0.05\n" in drawn(Table(["Policy", "Hit"], [[policy, "5" * 60]]))


def test_a_table_without_a_header_has_no_rule_and_wraps_its_last_column():
    rows = [
        ("HBM", "870 GiB", "vllm-lru", "Keep: no policy gains 1% here."),
        ("DRAM", "931 GiB", "forecast", "Most of what LRU stores here is never used again, " * 2),
    ]
    assert drawn(Table((), rows)).splitlines()[3:] == [
        "HBM   870 GiB  vllm-lru  Keep: no policy gains 1% here.",
        "DRAM  931 GiB  forecast  Most of what LRU stores here is never used again, Most",
        "                         of what LRU stores here is never used again,",
    ]
