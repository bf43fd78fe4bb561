"""Every engine by name."""

from kvtune.engines.engine import Engine
from kvtune.engines.lmcache.engine import Lmcache
from kvtune.engines.sglang.engine import Sglang
from kvtune.engines.unrestricted import Unrestricted
from kvtune.engines.vllm.engine import Vllm
from kvtune.records.choices import EngineName

ENGINES: dict[EngineName, type[Engine]] = {
    EngineName.VLLM: Vllm,
    EngineName.SGLANG: Sglang,
    EngineName.LMCACHE: Lmcache,
    EngineName.ANY: Unrestricted,
}
