"""Every policy by name. A policy's module is imported only when it is asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PolicyInfo:
    """`source` is the class, as `module:Class` within this package."""

    name: str
    source: str
    summary: str
    is_oracle: bool = False
    admits_all: bool = True


_POLICIES = (
    PolicyInfo("lru", "classic.lru:Lru", "Least recently used; what engines do by default"),
    PolicyInfo("fifo", "classic.fifo:Fifo", "First in, first out"),
    PolicyInfo("lfu", "classic.lfu:Lfu", "Least frequently used, without ageing"),
    PolicyInfo("arc", "classic.arc:Arc", "Balances recency against frequency as it goes"),
    PolicyInfo("s3fifo", "classic.s3fifo:S3Fifo", "Quick demotion: new blocks go on probation"),
    PolicyInfo("belady", "classic.belady:Belady", "Oracle: the most hits possible", is_oracle=True),
)

POLICIES = {policy.name: policy for policy in _POLICIES}
