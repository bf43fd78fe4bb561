"""The same sweeps, on the workers of a Ray cluster."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from kvtune import __version__
from kvtune.cache.plan import TierSpec
from kvtune.errors import KvtuneError, MissingResourceError
from kvtune.sim.replay import Outcome, Replayer
from kvtune.sim.sweep import Sweeper

try:
    import ray
except ImportError:
    raise MissingResourceError("--ray needs Ray. Run: pip install 'kvtune[ray]'") from None


@contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise MissingResourceError(
            f"--ray {address}: can't connect: {_gist(error)} Check it with `ray status`."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class RaySweeper(Sweeper):
    """One task a replay, at most `jobs` of them ahead of the caller. Needs `connected`."""

    _shipped: list[tuple[Replayer, Any]] = field(default_factory=list)

    def run(self, simulation: Replayer, plans: Sequence[Sequence[TierSpec]]) -> Iterator[Outcome]:
        self.on_planned(len(plans))
        remote_replay, shipped = ray.remote(_replay), self._ship(simulation)
        tasks: list[Any] = []
        for done in range(len(plans)):
            for plan in plans[done + len(tasks) : done + self.jobs]:
                tasks.append(remote_replay.remote(__version__, [shipped], plan))
            outcome = _result_of(tasks.pop(0))
            self.on_progress(1)
            yield outcome

    def _ship(self, simulation: Replayer) -> Any:
        """Send a trace once, as bytes: Ray's own arrays are read-only, and kernels' are not."""
        if not self._shipped or self._shipped[0][0] is not simulation:
            anonymous = replace(simulation, trace=replace(simulation.trace, tenant_ids=()))
            self._shipped[:] = [(simulation, ray.put(pickle.dumps(anonymous)))]
        return self._shipped[0][1]


def _result_of(task: Any) -> Outcome:
    try:
        outcome: Outcome = ray.get(task)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), KvtuneError):
            raise cause from None
        raise MissingResourceError(
            f"a Ray worker failed: {_gist(error)} Each needs kvtune {__version__}, and the memory "
            "for one replay."
        ) from None
    return outcome


def _replay(version: str, boxed: list[Any], plan: Sequence[TierSpec]) -> Outcome:
    """`boxed` holds the simulation's reference. Bare, Ray would fetch it for every task."""
    if version != __version__:
        raise MissingResourceError(
            f"a Ray worker has kvtune {__version__}. Install {version} on every node."
        )
    return _fetched(boxed[0]).run(plan)


@lru_cache(maxsize=1)
def _fetched(reference: Any) -> Replayer:
    simulation: Replayer = pickle.loads(ray.get(reference))
    return simulation


def _gist(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".") + "."
