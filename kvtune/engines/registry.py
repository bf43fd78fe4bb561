"""Every engine by name."""

from kvtune.deployment.replica import Replica
from kvtune.engines.engine import Engine
from kvtune.engines.lmcache import Lmcache
from kvtune.engines.sglang import Sglang
from kvtune.engines.vllm import Vllm
from kvtune.errors import unknown_name

ENGINES: dict[str, type[Engine]] = {"vllm": Vllm, "sglang": Sglang, "lmcache": Lmcache}


def engine_named(name: str, replica: Replica, block_tokens: int) -> Engine:
    if name.lower() not in ENGINES:
        raise unknown_name("engine", name, ENGINES)
    return ENGINES[name.lower()](replica, block_tokens)
