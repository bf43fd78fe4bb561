"""What an output's path means, and whether it can be written. Checked before the long work."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from kvtune.errors import InputError

_REPORT_FLAGS = ("--html", "--markdown", "--prometheus")
_OUTPUT_FLAGS = (*_REPORT_FLAGS, "--per-request", "--write-calibration")
_INPUT_PARAMETERS = (
    "config",
    "plan",
    "baseline",
    "calibration",
    "text",
    "model",
    "target_model",
    "tokenizer",
)


def with_checked_outputs(command: Callable[..., None]) -> Callable[..., None]:
    """Check the output options of `command`, whose groups are already flat, before it runs."""

    @wraps(command)
    def run(**given: Any) -> None:
        paths = {flag: given.get(flag[2:].replace("-", "_")) for flag in _OUTPUT_FLAGS}
        check_outputs(
            {flag: str(path) for flag, path in paths.items() if path is not None},
            given.get("traces", ()),
            [str(given[name]) for name in _INPUT_PARAMETERS if given.get(name)],
            prints_json=given.get("json", False),
        )
        command(**given)

    return run


def check_outputs(
    outputs: Mapping[str, str],
    traces: Iterable[str],
    other_inputs: Iterable[str] = (),
    prints_json: bool = False,
) -> None:
    """Refuse a path that can't be written, that is an input, or that two flags share."""
    inputs = {_real(path): "is also an input" for path in other_inputs}
    trace_paths = {_real(path) for path in traces}
    inputs |= dict.fromkeys(trace_paths, "is among the traces being read")
    owners: dict[Path | None, str] = {None: "--json"} if prints_json else {}
    for flag, path in outputs.items():
        if not path:
            raise InputError(f"{flag} is empty. Name a file; if it is a variable, set it.")
        place = None if is_standard_output(path) else _real(path)
        if place is None and flag not in _REPORT_FLAGS:
            raise InputError(f"{flag} can't go to standard output. Name a file.")
        if (owner := owners.setdefault(place, flag)) != flag:
            shared = "standard output" if place is None else path
            raise InputError(
                f"{owner} and {flag} both write to {shared}. Give {flag} its own file."
            )
        if place is not None:
            _check_writable(flag, path)
            # A folder of traces is read whole. A model's folder may hold other files.
            in_folder = place.exists() and (
                place.parent in trace_paths or (place.name == "config.json")
            )
            if role := inputs.get(place) or (in_folder and inputs.get(place.parent)):
                raise InputError(f"{flag} {path}: {role}. Write to another file.")


def is_standard_output(path: str) -> bool:
    return path in ("-", "/dev/stdout") or _is_open_as(path, 1)


def is_standard_error(path: str) -> bool:
    return path == "/dev/stderr" or _is_open_as(path, 2)


def is_job_summary(path: str) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return summary is not None and _real(summary) == _real(path)


def _is_open_as(path: str, descriptor: int) -> bool:
    """Replacing the file behind a redirection would lose all else that is written to it."""
    try:
        return path != os.devnull and os.path.samestat(Path(path).stat(), os.fstat(descriptor))
    except OSError:
        return False


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it survives a loop of links


def _check_writable(flag: str, path: str) -> None:
    file, folder = Path(path), _real(path).parent
    try:
        if file.is_dir() or path.endswith(os.sep):
            raise InputError(f"{flag} {path}: is a folder. Name a file in it.")
        if is_standard_error(path) or (file.exists() and not file.is_file()):
            return
        if not folder.is_dir():
            raise InputError(f"{flag} {path}: its folder doesn't exist. Create it first.")
        if _real(path).is_symlink():
            raise InputError(f"{flag} {path}: is a loop of links. Name a file.")
        if is_job_summary(path) and file.exists():
            file.open("ab").close()
        else:
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{flag} {path}: can't be written: {error.strerror}. "
            "Name a file in a folder that you can write to."
        ) from None
