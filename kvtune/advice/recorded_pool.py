"""Say when the pool that is simulated isn't the one that a recording was made with."""

import math

from kvtune.records.common import Notice
from kvtune.traces.trace import RECORDED_SERVERS, Trace
from kvtune.units import format_bytes

_SAME_WITHIN = 0.02  # more than the null block and rounding take


def recorded_pool_notices(trace: Trace, pool_bytes: int) -> list[Notice]:
    servers = trace.origin.settings.get(RECORDED_SERVERS, ())
    pools = [server for server in servers if {"hbm_bytes", "gpu_blocks"} <= server.keys()]
    if not pools or any(
        math.isclose(pool["hbm_bytes"], pool_bytes, rel_tol=_SAME_WITHIN) for pool in pools
    ):
        return []
    message = (
        f"The recorded server had {format_bytes(pools[0]['hbm_bytes'])} of HBM for KV, and "
        f"{format_bytes(pool_bytes)} is simulated. For that server's pool, pass --num-gpu-blocks "
        f"{pools[0]['gpu_blocks']} with its model, --tp and --kv-dtype."
    )
    return [Notice("recorded_pool_differs", message)]
