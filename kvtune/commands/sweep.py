"""Where the replays of a command run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kvtune.commands.options import Options, option
from kvtune.commands.progress import Progress

if TYPE_CHECKING:
    from kvtune.sim.sweep import Sweeper

_MOST_JOBS = 1024

JOBS = option("N", "Runs at once.", usual="all cores", at_least=1, at_most=_MOST_JOBS)


class SweepOptions(Options):
    jobs: int | None = JOBS
    ray: str | None = option("ADDRESS", "Run the replays on this Ray cluster.")

    @contextmanager
    def sweeper(self, progress: Progress) -> Iterator["Sweeper"]:
        from kvtune.sim.sweep import Sweeper, available_cores

        with progress.noting_compiles(), progress.bar("Replaying") as bar:
            if self.ray is None:
                yield Sweeper(self.jobs or available_cores(), bar.extend, bar.advance)
            else:
                from kvtune.sim.ray_sweep import RaySweeper, connected

                with connected(self.ray):
                    yield RaySweeper(self.jobs or _MOST_JOBS, bar.extend, bar.advance)
