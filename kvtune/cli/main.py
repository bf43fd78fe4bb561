"""The entry point: how each way to end becomes an exit code. Only a failed gate gives 1."""

import gc
import io
import sys
import traceback

from kvtune.cli.signals import StopSignals
from kvtune.cli.standard_error import make_standard_error_optional
from kvtune.errors import KvtuneError, MissingResourceError

_EXIT_BUG = 70  # EX_SOFTWARE
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000  # imports and compiling make many objects that stay


def main(argv: list[str] | None = None) -> None:
    if argv is None:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    with StopSignals(owns_process=argv is None) as signals:
        try:
            code = _run(argv, signals)
        except BaseException as error:
            if signals.exit_code or isinstance(error, KeyboardInterrupt):
                sys.exit(signals.exit_code or 130)
            traceback.print_exc()
            print("error: this is a bug in kvtune. Please report it.", file=sys.stderr)
            code = _EXIT_BUG
        sys.exit(signals.exit_code or code)


def _run(argv: list[str] | None, signals: StopSignals) -> int:
    make_standard_error_optional()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from kvtune.cli.app import run_app  # only now, because imports are interrupted and fail too

        return run_app(argv)
    except (KvtuneError, MemoryError, ImportError, OSError) as error:
        if signals.exit_code:  # a library has turned the interrupt into an error of its own
            raise
        from kvtune.cli.console import tell

        failure = error if isinstance(error, KvtuneError) else _lack_behind(error)
        tell("error", str(failure), "bold red")
        return failure.exit_code


def _lack_behind(error: Exception) -> MissingResourceError:
    if isinstance(error, MemoryError):
        return MissingResourceError(
            "out of memory. Use fewer --jobs, a shorter trace or a larger machine."
        )
    cause = str(error).rstrip(".")
    if isinstance(error, ImportError):
        return MissingResourceError(f"a library can't be loaded: {cause}. Install kvtune again.")
    return MissingResourceError(
        f"the system refused: {cause}. Check its free space, permissions and limits."
    )
