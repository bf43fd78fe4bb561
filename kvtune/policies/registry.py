"""Every policy by name. A policy's module is imported only when it is asked for."""

from dataclasses import replace
from importlib import import_module
from importlib.metadata import entry_points

from kvtune.policies.info import PolicyInfo

_POLICIES = (
    PolicyInfo("lru", "classic.lru:Lru", "Least recently used; what engines do by default"),
    PolicyInfo("fifo", "classic.fifo:Fifo", "First in, first out"),
    PolicyInfo("lfu", "classic.lfu:Lfu", "Least frequently used, without ageing"),
    PolicyInfo("arc", "classic.arc:Arc", "Balances recency against frequency as it goes"),
    PolicyInfo("s3fifo", "classic.s3fifo:S3Fifo", "Quick demotion: new blocks go on probation"),
    PolicyInfo("clock", "classic.clock:Clock", "FIFO with a second chance"),
    PolicyInfo("sieve", "classic.sieve:Sieve", "A hand sifts out what was never hit"),
    PolicyInfo("slru", "classic.slru:Slru", "LRU in segments; a hit moves a block up"),
    PolicyInfo("twoq", "classic.twoq:TwoQ", "A FIFO for new blocks, LRU for returning ones"),
    PolicyInfo("lirs", "classic.lirs:Lirs", "Keeps blocks with short reuse distances"),
    PolicyInfo("wtinylfu", "classic.wtinylfu:WTinyLfu", "A small window, then a frequency duel"),
    PolicyInfo("lecar", "classic.lecar:LeCar", "Learns when to follow LRU and when LFU"),
    PolicyInfo("lhd", "classic.lhd:Lhd", "Evicts the fewest expected hits per time held"),
    PolicyInfo("gdsf", "classic.gdsf:Gdsf", "Frequency, with ageing"),
    PolicyInfo("random", "classic.random:Random", "Any block, by chance"),
    PolicyInfo(
        "random-compute",
        "study.random_compute:RandomCompute",
        "Evicts sampled blocks that are old and cheap to recompute",
    ),
    PolicyInfo(
        "partial-node",
        "study.partial_node:PartialNode",
        "Evicts old, cheap chunks of radix nodes, for fewer holes",
    ),
    PolicyInfo(
        "workload-aware",
        "prefix.workload_aware:WorkloadAware",
        "Reuse odds by request type and turn",
    ),
    PolicyInfo("tlru", "prefix.tlru:TailLru", "LRU that first trims what tail TTFT can spare"),
    PolicyInfo("marconi", "prefix.marconi:Marconi", "Recency plus compute saved per byte"),
    PolicyInfo("ttl", "prefix.ttl:Ttl", "LRU whose entries expire, as API providers' do"),
    PolicyInfo(
        "forecast",
        "forecast.policy:Forecast",
        "Learns which branches come back, and how soon",
        sees_queue=True,
    ),
    PolicyInfo("belady", "classic.belady:Belady", "Oracle: the most hits possible", is_oracle=True),
    PolicyInfo(
        "belady-compute",
        "study.belady_compute:BeladyCompute",
        "Oracle: time to next use against cost",
        is_oracle=True,
    ),
)
_ENGINES = ("vllm", "sglang", "lmcache", "mooncake")  # each lists its policies, beside its rules


def _with_outside_policies(policies: dict[str, PolicyInfo]) -> dict[str, PolicyInfo]:
    """An entry point whose name is taken gets its module's name in front."""
    for entry in sorted(entry_points(group="kvtune.policies"), key=lambda entry: entry.value):
        name = entry.name.lower()
        name = f"{entry.module.lower()}.{name}" if name in policies else name
        policies[name] = PolicyInfo(name, entry.value, f"From {entry.module}", is_outside=True)
    return policies


def _built_in_policies() -> dict[str, PolicyInfo]:
    policies = [replace(policy, source=f"policies.{policy.source}") for policy in _POLICIES]
    for engine in _ENGINES:
        policies += import_module(f"kvtune.engines.{engine}.rules").POLICIES
    return {policy.name: policy for policy in policies}


POLICIES = _with_outside_policies(_built_in_policies())
