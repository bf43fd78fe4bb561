"""How a command tells of its progress. These show nothing; the command line's subclasses do."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache


class Bar:
    def set(self, done: int, total: int | None) -> None:
        pass

    def extend(self, work: int) -> None:
        pass

    def advance(self, work: float) -> None:
        pass


class Progress:
    @contextmanager
    def bar(self, label: str) -> Iterator[Bar]:
        yield Bar()

    def note(self, message: str) -> None:
        pass

    def noting_compiles(self) -> AbstractContextManager[None]:
        """Explain the pause of a first run, once."""
        from kvtune.native.jit import on_compile

        message = "compiling kernels, a few seconds each; later runs load them from disk."
        return on_compile(cache(lambda: self.note(message)))


SILENT = Progress()
