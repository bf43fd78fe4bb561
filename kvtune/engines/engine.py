"""What the search needs to know of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.plan import Plan
from kvtune.models.gpus import Gpu
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.records.choices import SchedulePolicy
from kvtune.records.common import Notice
from kvtune.records.recommendation import Launch


@dataclass(frozen=True)
class Batching:
    """The scheduler's settings, under vLLM's names."""

    max_num_batched_tokens: int
    max_num_seqs: int
    reserve_full_isl: bool = True
    watermark: float = 0.0
    async_scheduling: bool = True
    prefill_first: bool = False  # a step is all prefill while there is any, and decoding waits
    scheduler_recv_interval: int = 1  # decode steps between looks at new requests
    cache_aware_admission_window: int = 0
    schedule_policy: SchedulePolicy = SchedulePolicy.FCFS  # SGLang's


class QueueSorting(NamedTuple):
    """When the waiting requests with the longest hits go first."""

    window: int = 0  # the first so many are sorted
    least_usage: float = 0.0  # of HBM, that running requests must hold
    most_waiting: int = 2**31  # a longer queue isn't sorted
    tiers: int = 1  # whose hits count


class Role(Enum):
    """What a replica does with a request."""

    BOTH = auto()
    PREFILL = auto()
    DECODE = auto()


@dataclass(frozen=True)
class Engine(ABC):
    """An engine that serves `replica`. Capacities are in blocks of `block_tokens`."""

    title: ClassVar[str]  # with its version
    page_tokens: ClassVar[int] = 1
    # Dynamo starts an engine itself, and passes its flags on.
    dynamo_program: ClassVar[tuple[str, ...]] = ("python", "-m", "dynamo.vllm", "--model", "MODEL")
    # The setting of `Batching` that makes it admit the longest hits first.
    cache_aware_admission: ClassVar[tuple[str, object]] = "cache_aware_admission_window", 64

    replica: Replica
    block_tokens: int
    hybrid: HybridSetup | None = None  # under its default settings
    asked_page_tokens: int | None = None  # in place of its default
    only_prefills: bool = False  # other replicas decode

    @classmethod
    @abstractmethod
    def default_batching(cls, gpu: Gpu) -> Batching: ...

    @classmethod
    def page_tokens_for(cls, replica: Replica) -> int:
        return cls.page_tokens

    @classmethod
    def page_tokens_needed(cls, tiers: Collection[str]) -> int | None:
        """The page to ask for, if its default doesn't suit these tiers."""
        return None

    @classmethod
    def memory_rules(cls, replica: Replica, tiers: Collection[str]) -> MemoryRules:
        """What it does with memory when it has these tiers."""
        return MemoryRules()

    @abstractmethod
    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        """What it does with tiers of these sizes, fastest first, if told nothing else."""

    @abstractmethod
    def variants(self, plan: Plan, level: int) -> list[Plan]:
        """The plans that it accepts which set this tier differently, and others only as needed."""

    @abstractmethod
    def refusal(self, plan: Plan) -> str | None:
        """Say why it can't run `plan`, if it can't."""

    @abstractmethod
    def launch(self, plan: Plan, role: Role = Role.BOTH) -> Launch | None:
        """The flags that apply an accepted plan, if the engine is a real one."""

    def with_hints(self, plan: Plan) -> tuple[Plan, str] | None:
        """`plan` as it would run if clients marked their last turns, and what they must send."""
        return None

    def kv_event_args(self) -> list[str]:
        """The flags that make it tell a router what it has cached."""
        return []

    def layout_notices(self, plan: Plan) -> list[Notice]:
        """Where these tiers make it lay out the cache in another way."""
        return []

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        """Where it won't do quite what was simulated, or what the sizes suggest."""
        return []
