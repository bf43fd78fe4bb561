"""Exit code 1 means a failed gate. No fault of the machine gives it, or a traceback."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

KVTUNE = [sys.executable, "-m", "kvtune"]


def hear_signals():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # background jobs inherit an ignored one


@pytest.fixture
def broken():
    """Return the arguments of `subprocess.run` that give a stream a fault."""
    with ExitStack() as opened:

        def arguments(stream, fault):
            if fault == "closed":
                return {"preexec_fn": lambda: os.close({"stdout": 1, "stderr": 2}[stream])}
            if fault == "full":
                if not Path("/dev/full").exists():
                    pytest.skip("no /dev/full")
                return {stream: opened.enter_context(Path("/dev/full").open("w"))}
            read_end, write_end = os.pipe()
            os.close(read_end)
            opened.callback(os.close, write_end)
            return {stream: write_end}

        yield arguments


@pytest.mark.parametrize("fault", ["closed", "full", "unread"])
def test_standard_error_changes_neither_the_exit_code_nor_the_files(
    broken, fault, letters, tmp_path
):
    def run(*argv):
        return subprocess.run([*KVTUNE, *argv], stdout=subprocess.PIPE, **broken("stderr", fault))

    trace, report = letters("AA"), tmp_path / "report.md"
    trace.write_text(trace.read_text() + "a line that earns a warning\n")
    done = run("analyze", trace, "--skip-bad-lines", "--json", "--markdown", report)
    assert (done.returncode, done.stdout[:1], done.stdout[-2:]) == (0, b"{", b"}\n")
    assert "50.0% of input tokens" in report.read_text()
    for mistake in (run("--no-such-flag"), run("list", "no-such-list")):
        assert (mistake.returncode, mistake.stdout) == (2, b"")


@pytest.mark.parametrize("argv", [["--help"], ["analyze", "-h"]])
@pytest.mark.parametrize(("fault", "code"), [("unread", 0), ("full", 3)])
def test_help_is_output_like_any_other(broken, argv, fault, code):
    done = subprocess.run([*KVTUNE, *argv], stderr=subprocess.PIPE, **broken("stdout", fault))
    assert (done.returncode, len(done.stderr.splitlines())) == (code, bool(code))


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (OSError(errno.EMFILE, "Too many open files"), 3),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), 3),
        (ImportError("libarrow.so: file too short"), 3),
        (MemoryError(), 3),
        (ZeroDivisionError(), 70),
        (EOFError(), 70),
        (BaseException("a panic in a library"), 70),
        (SystemExit(1), 70),
        (SystemExit("a library gave up"), 70),
    ],
    ids=repr,
)
def test_an_unexpected_exception_is_no_failed_gate(kvtune, monkeypatch, error, code):
    def fail(*_):
        raise error

    monkeypatch.setattr("kvtune.cli.run.check_paths", fail)
    for stream in ("stdout", "stderr"):  # Typer replaces them after a broken pipe
        monkeypatch.setattr(sys, stream, getattr(sys, stream))
    done = kvtune("list gpus")
    assert (done.code, "Traceback" in done.err) == (code, code == 70)
    assert done.err.splitlines()[-1].startswith("error: ")


def test_a_library_that_is_missing_at_start_up_is_named():
    script = "import sys; sys.modules['typer'] = None; import kvtune.__main__"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "typer" in done.stderr) == (3, 1, True)


# Each of these calls `stop()` at an awkward moment.
MOMENTS = {
    "starting": """
sys.addaudithook(lambda event, args: event == "import" and args[0] == "typer" and stop())
""",
    "in a callback from LLVM": """
from numba.core.codegen import JITCodeLibrary
JITCodeLibrary._object_compiled_hook = classmethod(lambda *_: stop())
""",
    "saving a kernel": """
sys.addaudithook(lambda event, args: event == "os.rename" and ".nbc" in str(args[0]) and stop())
""",
    "in a destructor": """
import kvtune.cli.run
class Doomed:
    def __del__(self):
        stop()
kvtune.cli.run.check_paths = lambda *_: Doomed() and None
""",
    "in a library that raises its own error": """
import kvtune.cli.run
def load(*_):
    try:
        stop()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None
kvtune.cli.run.check_paths = load
""",
    "writing": """
os.fsync = lambda _: stop()
""",
    "writing, and again while cleaning up": """
import pathlib
unlink = pathlib.Path.unlink
def interrupted_unlink(path, **options):
    if path.name.startswith(".kvtune"):
        stop()
    unlink(path, **options)
os.fsync, pathlib.Path.unlink = lambda _: stop(), interrupted_unlink
""",
}
STOPPED = """
import os, signal, sys
from kvtune.cli.main import main
stop = lambda: signal.raise_signal({number})
{moment}
main()
"""


@pytest.mark.parametrize(
    ("moment", "number"),
    [(moment, signal.SIGTERM) for moment in MOMENTS] + [("in a callback from LLVM", signal.SIGINT)],
)
def test_a_signal_ends_the_run_quietly_and_leaves_nothing(moment, number, letters, tmp_path):
    script = STOPPED.format(number=int(number), moment=MOMENTS[moment])
    trace, needs_kernels = letters("AA"), "LLVM" in moment or "kernel" in moment
    argv = ["analyze", trace, "--html"] if needs_kernels else ["synth", "chat", "-o"]
    done = subprocess.run(
        [sys.executable, "-c", script, *argv, tmp_path / "out.jsonl"],
        env=os.environ | ({"NUMBA_CACHE_DIR": str(tmp_path / "cache")} if needs_kernels else {}),
        preexec_fn=hear_signals,
        capture_output=True,
        text=True,
    )
    lines = filter(None, done.stderr.splitlines())  # rich 14 ends a hidden bar with an empty one
    said = [line for line in lines if not line.startswith("note: compiling")]
    assert (done.returncode, done.stdout, said) == (128 + number, "", [])
    left = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".nbi"]
    assert left == [trace]


def test_a_call_from_python_gives_the_signals_back(kvtune, monkeypatch):
    def handlers():
        return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.unraisablehook

    before = handlers()
    monkeypatch.setattr(
        "kvtune.cli.run.check_paths", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert kvtune("list gpus").code == 143
    assert handlers() == before
