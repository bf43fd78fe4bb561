"""The same sweeps, on the workers of a Ray cluster."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from kvtune import __version__
from kvtune.cache.plan import Plan
from kvtune.errors import KvtuneError, MissingResourceError
from kvtune.sim.sweep import Item, Result, Runner, Sweeper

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
    """One task a run, at most `jobs` of them ahead of the caller. Needs `connected`."""

    _shipped: dict[int, tuple[object, Any]] = field(default_factory=dict)

    def compiling_ahead(self, plans: Sequence[Plan]) -> AbstractContextManager[None]:
        return nullcontext()  # the workers compile for themselves

    def run(self, runner: Runner[Item, Result], items: Sequence[Item]) -> Iterator[Result]:
        self.on_planned(len(items))
        remote_run = ray.remote(_run)
        tasks: list[Any] = []
        for done in range(len(items)):
            for item in items[done + len(tasks) : done + self.jobs]:
                tasks.append(remote_run.remote(__version__, [self._ship(runner)], item))
            result = _result_of(tasks.pop(0))
            self.on_progress(1)
            yield result

    def _ship(self, runner: Any) -> Any:
        """Send a trace once, as bytes: Ray's own arrays are read-only, and kernels' are not."""
        if id(runner) not in self._shipped:
            anonymous = replace(runner, trace=replace(runner.trace, tenant_ids=()))
            self._shipped[id(runner)] = runner, ray.put(pickle.dumps(anonymous))
        return self._shipped[id(runner)][1]


def _result_of(task: Any) -> Any:
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), KvtuneError):
            raise cause from None
        raise MissingResourceError(
            f"a Ray worker failed: {_gist(error)} Each needs kvtune {__version__}, and the memory "
            "for one run."
        ) from None


def _run(version: str, boxed: list[Any], item: object) -> Any:
    """`boxed` holds the runner's reference. Bare, Ray would fetch it for every task."""
    if version != __version__:
        raise MissingResourceError(
            f"a Ray worker has kvtune {__version__}. Install {version} on every node."
        )
    return _fetched(boxed[0]).run(item, lambda share: None)


@lru_cache(maxsize=2)  # a screen and a fleet
def _fetched(reference: Any) -> Any:
    return pickle.loads(ray.get(reference))


def _gist(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".") + "."
