"""Find the files that a user named, and name them in errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from kvtune.errors import InputError


class Location(NamedTuple):
    """Where some input is. Standard input has no path, and a pipe has no size."""

    path: Path | None
    size_bytes: int | None
    in_folder: bool = False

    @property
    def name(self) -> str:
        return "standard input" if self.path is None else printable(self.path)


def locate(sources: Sequence[str | Path]) -> tuple[list[Location], list[str]]:
    """Return the inputs in reading order, and the names of folder entries that aren't inputs."""
    locations: list[Location] = []
    passed_over: list[str] = []
    for source in sources:
        if source == "":
            raise InputError("the name of a trace is empty. Give a file, a folder or -.")
        if str(source) == "-":
            locations.append(Location(None, None))
            continue
        path = Path(source)
        with reading(printable(path)):
            status = path.stat()
            if not S_ISDIR(status.st_mode):
                size_bytes = status.st_size if S_ISREG(status.st_mode) else None
                locations.append(Location(path, size_bytes))
                continue
            entries = sorted(path.iterdir(), key=lambda entry: entry.name)
        for entry in entries:
            with reading(printable(entry)):
                if entry.name.startswith(".") or not S_ISREG((status := entry.stat()).st_mode):
                    passed_over.append(printable(entry))
                else:
                    locations.append(Location(entry, status.st_size, in_folder=True))
    return locations, passed_over


def printable(path: str | Path) -> str:
    """Escape what a terminal would act on, and bytes that JSON can't carry."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(path))


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file or folder. Check the path.") from error
    except OSError as error:
        raise InputError(
            f"{name}: can't be read: {error.strerror or error}. Check the path and its permissions."
        ) from error
