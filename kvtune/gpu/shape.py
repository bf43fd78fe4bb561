"""The slice of a replica that really runs: a few layers of one tensor-parallel rank."""

from dataclasses import dataclass
from fractions import Fraction

from kvtune.errors import InputError
from kvtune.gpu.attention.limits import HEAD_SIZES, SMALLEST_PAGE_TOKENS
from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.records.common import Settings

_DEFAULT_LAYERS = 2
_LONGEST_LAYER_PATTERN = 8
_TOY_PAGE_TOKENS = 4
_KV_DTYPES = {"bf16": "bfloat16", "fp8": "float8_e4m3fn"}


@dataclass(frozen=True)
class Shape:
    """A page stands for one block of the trace. A dense MLP is one expert that all tokens use."""

    windows_tokens: tuple[int | None, ...]  # by layer
    hidden_size: int
    query_heads: int
    kv_heads: int
    head_size: int
    experts: int
    experts_per_token: int
    mlp_width: int
    shared_mlp_width: int
    gated_mlp: bool
    page_tokens: int
    dtype: str
    kv_dtype: str

    @property
    def layers(self) -> int:
        return len(self.windows_tokens)

    def settings(self) -> Settings:
        run = ("layers", "hidden_size", "query_heads", "kv_heads", "head_size", "page_tokens")
        return {f"run_{name}": getattr(self, name) for name in run}


def real_shape(replica: Replica, block_tokens: int, layers: int | None) -> Shape:
    model, tp = replica.model, replica.tp
    refuse_unsupported(replica)
    if model.attention.head_size not in HEAD_SIZES:
        raise InputError(
            f"{model.name} has heads of size {model.attention.head_size}, and the kernels take "
            f"{', '.join(map(str, HEAD_SIZES))}. Use --device cpu to check the hits alone."
        )
    if block_tokens < SMALLEST_PAGE_TOKENS:
        raise InputError(
            f"the trace has blocks of {block_tokens} tokens, and the kernels need pages of at "
            f"least {SMALLEST_PAGE_TOKENS}. Use --device cpu to check the hits alone."
        )
    moe = model.experts if model.experts and model.experts.layers > model.mlp_layers else None
    mlp_width = moe.width if moe else max(model.mlps, key=lambda mlp: mlp.layers).width
    return Shape(
        windows_tokens=_layer_windows(model, layers),
        hidden_size=model.hidden_size,
        query_heads=model.attention.query_heads // tp,
        kv_heads=max(model.kv_heads // tp, 1),
        head_size=model.attention.head_size,
        experts=moe.count if moe else 1,
        experts_per_token=moe.per_token if moe else 1,
        mlp_width=mlp_width // tp,
        shared_mlp_width=moe.shared_width // tp if moe else 0,
        gated_mlp=model.gated_mlp,
        page_tokens=block_tokens,
        dtype="bfloat16",
        kv_dtype=_KV_DTYPES[replica.kv_dtype],
    )


def toy_shape(replica: Replica, block_tokens: int, layers: int | None) -> Shape:
    """The same kinds of layer, small enough for a CPU. Blocks shrink to a few tokens."""
    refuse_unsupported(replica)
    page_tokens = min(block_tokens, _TOY_PAGE_TOKENS)
    windows = _layer_windows(replica.model, layers or 1)
    is_moe = replica.model.experts is not None
    return Shape(
        windows_tokens=tuple(w and max(w * page_tokens // block_tokens, 2) for w in windows),
        hidden_size=32,
        query_heads=2,
        kv_heads=1,
        head_size=16,
        experts=4 if is_moe else 1,
        experts_per_token=2 if is_moe else 1,
        mlp_width=32,
        shared_mlp_width=0,
        gated_mlp=replica.model.gated_mlp,
        page_tokens=page_tokens,
        dtype="float32",
        kv_dtype="float8_e4m3fn" if replica.kv_dtype == "fp8" else "float32",
    )


def refuse_unsupported(replica: Replica) -> None:
    model = replica.model
    if model.latent or model.recurrent:
        kind = "latent attention (MLA)" if model.latent else "recurrent layers"
        raise InputError(
            f"{model.name} uses {kind}, for which validate has no kernel. "
            "Validate a plan for a model with grouped-query or multi-head attention."
        )
    is_uneven = any(g.attention or g.sharing_layers for g in model.kv_groups)
    if is_uneven or model.is_sparse or model.layers_of("chunked") or model.attention.value_size:
        raise InputError(
            f"{model.name} has sparse, chunked or unequal attention layers, for which validate has "
            "no kernel. Validate a plan for a model whose layers differ only in their window."
        )
    if replica.kv_dtype not in _KV_DTYPES:
        raise InputError(
            f"validate has no kernel for an {replica.kv_dtype} KV cache. "
            "Make the plan with --kv-dtype bf16 or fp8."
        )


def _layer_windows(model: Model, layers: int | None) -> tuple[int | None, ...]:
    """Keep the model's mix of full and windowed layers, in whole repeats of a short pattern."""
    full = Fraction(model.layers_of("full"), model.layers).limit_denominator(_LONGEST_LAYER_PATTERN)
    windowed = full.denominator - full.numerator
    pattern = [None] * full.numerator + [model.longest_window_tokens] * windowed
    wanted = min(layers or _DEFAULT_LAYERS, model.layers)
    return tuple(pattern * -(-wanted // len(pattern)))
