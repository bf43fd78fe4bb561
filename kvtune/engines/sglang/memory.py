"""SGLang's default `--mem-fraction-static`: the share of a GPU for weights and cache."""

from kvtune.engines.sglang.batching import default_batching
from kvtune.models.replica import Replica

_MIB = 2**20
_MULTIMODAL_FACTOR = 0.95  # SGLang moves it by a few points with the encoder's size
_AITER_FACTOR = 0.85  # for the workspace of its default kernels on AMD's GPUs


def default_memory_share(replica: Replica) -> float:
    memory_mib = replica.gpu.memory_bytes / _MIB
    gpus, dp = replica.server_gpus, replica.attention_dp
    if memory_mib < 60 * 1024:
        graph_batch = 128 if gpus < 4 else 160
    elif memory_mib < 160 * 1024:
        graph_batch = 256 if gpus < 4 else 512
    else:
        graph_batch = 512
    chunk_tokens = default_batching(replica.gpu).max_num_batched_tokens
    # Data-parallel ranks divide the chunk among them, so its activations stay the same.
    reserved_mib = 512 + 1.5 * chunk_tokens + 128 * gpus + 2 * graph_batch
    if dp > 1:
        reserved_mib += graph_batch * dp * (4.5 if graph_batch > 300 else 3)
    prefill_graphs = 42 + chunk_tokens // 512
    reserved_mib += 1536 if replica.model.latent else 8 * prefill_graphs
    share = round(1 - reserved_mib / memory_mib, 3)
    share *= _MULTIMODAL_FACTOR if replica.model.multimodal else 1
    return share * (_AITER_FACTOR if replica.gpu.is_amd else 1)
