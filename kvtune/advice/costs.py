"""What a deployment costs."""

from kvtune.records.common import Notice
from kvtune.records.prices import Prices
from kvtune.sim.deployment import Deployment


def fleet_bytes(deployment: Deployment, block_tokens: int) -> dict[str, int]:
    """What the fleet has of each tier below HBM. Decode replicas have none."""
    _, *lower = deployment.tier_bytes(block_tokens).items()
    tiers = deployment.plan.by_name
    return {n: size * (1 if tiers[n].is_shared else deployment.replicas) for n, size in lower}


def cost_per_month(deployment: Deployment, block_tokens: int, prices: Prices) -> float | None:
    costs = prices.costs_per_month(deployment.gpus, fleet_bytes(deployment, block_tokens))
    return sum(costs.values()) if costs else None


def unpriced_notices(deployment: Deployment, prices: Prices) -> list[Notice]:
    tiers = prices.unpriced(deployment.plan.capacities_blocks)
    flags = " and ".join(f"--{tier}-price" for tier in tiers)
    message = f"The costs leave out {' and '.join(map(str.upper, tiers))}. Add {flags}."
    return [Notice("memory_not_priced", message)] if tiers else []
