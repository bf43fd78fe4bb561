"""What the paths in a command's options mean, and whether they can be used."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kvtune.commands.options import FileUse, Option
from kvtune.errors import InputError

_PATH_METAVARS = {"TRACE", "FILE", "DIR", "OLD.json", "OUT.csv"}
_MODEL_METAVARS = {"M", "HF_MODEL"}


def relative_to(folder: Path, option: Option, text: str) -> str:
    """Return an option's text, with a path in it counted from `folder`."""
    path = str(folder / os.path.expanduser(text))  # noqa: PTH111
    is_path = option.metavar in _PATH_METAVARS
    if option.metavar in _MODEL_METAVARS:
        from kvtune.models.catalog import model_presets

        spelled_as_path = text.startswith(".") or text.lower().endswith((".json", ".toml"))
        is_preset = text.lower() in {model.name for model in model_presets()}
        is_path = not is_preset and (spelled_as_path or os.path.exists(path))  # noqa: PTH110
    return path if is_path and text not in ("", "-") else text


def check_paths(options: Iterable[Option], values: Mapping[str, Any]) -> None:
    """Refuse, before the long work, an output that can't be written, is an input or is shared."""
    files = [
        (option, path)
        for option in options
        if option.file and (value := values.get(option.name)) is not None
        for path in (option.checked(value) if option.repeated else [option.checked(value)])
        if isinstance(path, str)
    ]
    traces = [path for option, path in files if option.file is FileUse.TRACE]
    others = [path for option, path in files if option.file is FileUse.INPUT]
    if [*traces, *others].count("-") > 1:
        raise InputError("only one input can be standard input. Put the others in files.")
    trace_paths = set(map(_real, traces))
    inputs = dict.fromkeys(map(_real, others), "is also an input")
    inputs |= dict.fromkeys(trace_paths, "is among the traces being read")
    owners: dict[Path | None, str] = {None: "--json"} if values.get("json") else {}
    for option, path in files:
        if option.file in (FileUse.TRACE, FileUse.INPUT):
            continue
        flag, place = option.flag, None if is_standard_output(path) else _real(path)
        if place is None and option.file is FileUse.OUTPUT:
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
