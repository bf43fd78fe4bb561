"""Seeded synthetic workloads. This list is light to import, so that `--help` can show it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    """A kind of traffic, with the defaults of the settings that a user can change."""

    name: str
    summary: str
    requests_per_s: float | None = None  # None where a benchmark fixes the traffic
    one_off_share: float | None = None
    block_tokens: int = 16


WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        Workload("chat", "conversations that grow at the pace of people typing", 10.0, 0.1),
        Workload("agent", "tool loops over long contexts, compacted when they fill", 4.0, 0.05),
        Workload("rag", "questions behind retrieved documents of skewed popularity", 5.0, 0.1),
        Workload("shared-prefix", "hot shared prefixes among long one-off prompts", 2.0, 0.3),
        Workload("llm-d", "llm-d's routing benchmark: 150 long prefixes under a rising load"),
    )
}
