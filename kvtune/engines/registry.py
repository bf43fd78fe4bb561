"""Every engine by name."""

from kvtune.engines.engine import Engine
from kvtune.engines.lmcache.engine import Lmcache
from kvtune.engines.sglang.engine import Sglang
from kvtune.engines.vllm.engine import Vllm
from kvtune.errors import unknown_name
from kvtune.models.replica import Replica

ENGINES: dict[str, type[Engine]] = {"vllm": Vllm, "sglang": Sglang, "lmcache": Lmcache}


def engine_named(name: str, replica: Replica, block_tokens: int) -> Engine:
    if name.lower() not in ENGINES:
        raise unknown_name("engine", name, ENGINES)
    return ENGINES[name.lower()](replica, block_tokens)
