"""The fleets that `size` may choose from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from kvtune.advice.fleet_spec import Deployed, FleetSpec
from kvtune.cache.plan import TierSpec
from kvtune.errors import InputError
from kvtune.records.choices import RouterName
from kvtune.records.media import Medium
from kvtune.traces.trace import Trace
from kvtune.units import GIB, Size, format_bytes

# What a large server has for each of its GPUs.
MOST_BYTES_PER_GPU = {Medium.DRAM: 512 * GIB, Medium.SSD: 4096 * GIB}
STAGING_BYTES_PER_GPU = 16 * GIB  # of DRAM, through which the tiers below it are read

_SIZES_PER_DOUBLING = 8


@dataclass(frozen=True)
class Choice:
    """One fleet. It names only the tiers that are searched, and policies other than defaults."""

    shape: int  # which of the space's kinds of replica
    servers: int
    router: RouterName
    prefill_servers: int = 0
    memory: tuple[tuple[str, int], ...] = ()  # bytes by tier
    policies: tuple[tuple[str, TierSpec], ...] = ()

    def with_memory(self, sizes_bytes: Mapping[str, int]) -> Self:
        """In place of all that it has. A tier that goes takes its policy along."""
        memory = tuple((name.value, sizes_bytes[name]) for name in Medium if sizes_bytes.get(name))
        gone = dict(self.memory).keys() - dict(memory).keys()
        policies = tuple(pair for pair in self.policies if pair[0] not in gone)
        return replace(self, memory=memory, policies=policies)


@dataclass(frozen=True, kw_only=True)
class Space:
    """Each shape is one kind of replica, with all that the user has fixed of the fleet."""

    shapes: Sequence[FleetSpec]
    routers: Sequence[RouterName]  # the likeliest first
    least_servers: int
    most_servers: int
    prefill_servers: int | None  # None: searched
    most_bytes: Mapping[str, int] = field(default_factory=dict)  # a replica's, where stated
    searches_shared: bool = False

    def fleet(self, choice: Choice) -> FleetSpec:
        shape = self.shapes[choice.shape]
        sizes = {name: Size(size, "bytes", format_bytes(size)) for name, size in choice.memory}
        return replace(
            shape,
            servers=choice.servers,
            prefill_servers=choice.prefill_servers,
            router=choice.router,
            sizes={**shape.sizes, **sizes},
            policies=dict(choice.policies),
        )

    def deploy(self, choice: Choice, trace: Trace) -> Deployed | None:
        """None if the engine can't run it."""
        try:
            deployed = self.fleet(choice).deploy(trace)
            deployed.deployment.in_pages(trace.block_tokens)
        except InputError:
            return None
        return None if deployed.engine.refusal(deployed.deployment.plan) else deployed

    def with_servers(self, choice: Choice, servers: int) -> Choice:
        """A split that is searched keeps its proportions."""
        prefill = choice.prefill_servers
        if prefill and self.prefill_servers is None:
            prefill = min(max(round(prefill * servers / choice.servers), 1), servers - 1)
        return replace(choice, servers=servers, prefill_servers=prefill)

    def free_tiers(self, shape: int) -> list[str]:
        tiers = [Medium.DRAM, Medium.SSD, *[Medium.SHARED] * self.searches_shared]
        given = self.shapes[shape].sizes
        return [tier for tier in tiers if tier not in given and self.most_bytes.get(tier) != 0]

    def sizes_bytes(self, shape: int, tier: str, least_bytes: int, enough_bytes: int) -> list[int]:
        """Round sizes above `least_bytes`, up to the first that is enough or to a server's most."""
        gpus = self.shapes[shape].cost.replica.tp
        usual_bytes = MOST_BYTES_PER_GPU.get(Medium(tier))
        most_bytes = self.most_bytes.get(tier, usual_bytes and gpus * usual_bytes)
        sizes: list[int] = []
        size = _SIZES_PER_DOUBLING * GIB
        while not (sizes and sizes[-1] >= enough_bytes):
            if most_bytes is not None and size >= most_bytes:
                return sizes + [most_bytes] * (most_bytes > least_bytes)
            sizes += [size] * (size > least_bytes)
            size += (1 << size.bit_length() - 1) // _SIZES_PER_DOUBLING
        return sizes
