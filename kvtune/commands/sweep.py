"""Where the replays and simulations of a command run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from kvtune.commands.options import Options, option
from kvtune.commands.progress import Progress

if TYPE_CHECKING:
    from kvtune.sim.sweep import Sweeper

_MOST_JOBS = 1024

JOBS = option("N", "Runs at once.", usual="all cores", at_least=1, at_most=_MOST_JOBS)


@contextmanager
def local_sweeper(jobs: int | None, progress: Progress, label: str) -> Iterator["Sweeper"]:
    from kvtune.sim.sweep import Sweeper, available_cores

    with progress.noting_compiles(), progress.bar(label) as bar:
        yield Sweeper(jobs or available_cores(), bar.extend, bar.advance)


@contextmanager
def _ray_sweeper(
    address: str, jobs: int | None, progress: Progress, label: str
) -> Iterator["Sweeper"]:
    from kvtune.sim.ray_sweep import RaySweeper, connected

    with progress.noting_compiles(), progress.bar(label) as bar, connected(address):
        yield RaySweeper(jobs or _MOST_JOBS, bar.extend, bar.advance)


class SweepOptions(Options):
    jobs: int | None = JOBS
    ray: str | None = option("ADDRESS", "Run the replays on this Ray cluster.")

    def sweeper(self, progress: Progress) -> AbstractContextManager["Sweeper"]:
        if self.ray is None:
            return local_sweeper(self.jobs, progress, "Replaying")
        return _ray_sweeper(self.ray, self.jobs, progress, "Replaying")
