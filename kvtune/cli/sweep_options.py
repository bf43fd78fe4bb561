"""Where the replays of a command run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kvtune.cli.console import compile_notice, progress_bar

if TYPE_CHECKING:
    from kvtune.sim.sweep import Sweeper

_MOST_JOBS = 1024

JobsOption = Annotated[
    int | None,
    Option(min=1, max=_MOST_JOBS, metavar="N", help="Runs at once. [default: all cores]"),
]


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    jobs: JobsOption = None
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the replays on this Ray cluster.")
    ] = None

    @contextmanager
    def sweeper(self, compile_ahead: Sequence[str] = ()) -> Iterator["Sweeper"]:
        from kvtune.sim.precompile import compiling_ahead
        from kvtune.sim.sweep import Sweeper, available_cores

        with compile_notice(), progress_bar("Replaying") as bar:
            if self.ray is None:
                jobs = self.jobs or available_cores()
                has_help = compile_ahead and jobs > 1
                with compiling_ahead(compile_ahead) if has_help else nullcontext():
                    yield Sweeper(jobs, bar.extend, bar.advance)
            else:
                from kvtune.sim.ray_sweep import RaySweeper, connected

                with connected(self.ray):
                    yield RaySweeper(self.jobs or _MOST_JOBS, bar.extend, bar.advance)
