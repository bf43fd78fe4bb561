"""The slice of a replica that really runs: a few layers of one tensor-parallel rank."""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from kvtune.errors import InputError
from kvtune.gpu.attention.limits import SMALLEST_PAGE_TOKENS
from kvtune.gpu.coverage import Coverage, Head, Mask
from kvtune.records.common import Settings

_DEFAULT_LAYERS = 2
_LONGEST_LAYER_PATTERN = 8
_TOY_PAGE_TOKENS = 4
_STAND_IN_HEAD = Head(128, 128, False)  # fills the pages where the model's has no kernel
_OUTPUT_MATRICES = ("o_proj", "wo_a", "wo_b")  # ranks split their inputs, not their outputs


@dataclass(frozen=True)
class Shape:
    """A page stands for one block of the trace. A dense MLP is one expert that all tokens use."""

    masks: tuple[Mask, ...]  # by layer
    hidden_size: int
    query_heads: int
    prefill_heads: int
    kv_heads: int
    head: Head
    projections: tuple[tuple[int, int], ...]  # the inputs and outputs of attention's matrices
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
        return len(self.masks)

    @property
    def head_size(self) -> int:
        return self.head.key_size

    def settings(self) -> Settings:
        heads = ("query_heads", "prefill_heads", "kv_heads", "head_size")
        run = ("layers", "hidden_size", *heads, "page_tokens")
        return {f"run_{name}": getattr(self, name) for name in run}


def real_shape(coverage: Coverage, block_tokens: int, layers: int | None) -> Shape:
    if block_tokens < SMALLEST_PAGE_TOKENS:
        raise InputError(
            f"the trace has blocks of {block_tokens} tokens, and the kernels need pages of at "
            f"least {SMALLEST_PAGE_TOKENS}. Use --device cpu to check the hits alone."
        )
    replica, head = coverage.replica, Head.of(coverage.attention)
    model, tp = replica.model, replica.tp
    moe = model.experts if model.experts and model.experts.layers >= model.mlp_layers else None
    dense_width = max(model.mlps, key=lambda mlp: mlp.layers).width if model.mlps else 0
    has_both = moe is not None and moe.layers + model.mlp_layers >= 2 * model.layers
    # Experts that work on a smaller vector get as many weights at the hidden size.
    routed_width = moe and moe.width * (moe.latent_size or model.hidden_size) // model.hidden_size
    return Shape(
        masks=_layer_masks(coverage, layers),
        hidden_size=model.hidden_size,
        query_heads=coverage.query_heads,
        prefill_heads=coverage.prefill_heads,
        kv_heads=max(coverage.attention.kv_heads // tp, 1),
        head=head if head.has_kernel else _STAND_IN_HEAD,
        projections=_projections(coverage),
        experts=moe.count if moe else 1,
        experts_per_token=moe.per_token if moe else 1,
        mlp_width=(routed_width or dense_width) // tp,
        shared_mlp_width=(moe.shared_width + has_both * dense_width) // tp if moe else 0,
        gated_mlp=model.gated_mlp,
        page_tokens=block_tokens,
        dtype="bfloat16",
        kv_dtype="float8_e4m3fn" if replica.kv_dtype == "fp8" else "bfloat16",
    )


def toy_shape(coverage: Coverage, block_tokens: int, layers: int | None) -> Shape:
    """The same kinds of layer, small enough for a CPU. Blocks shrink to a few tokens."""
    replica, page_tokens = coverage.replica, min(block_tokens, _TOY_PAGE_TOKENS)
    is_moe = replica.model.experts is not None
    real = real_shape(coverage, SMALLEST_PAGE_TOKENS, layers or 1)
    return replace(
        real,
        masks=tuple(
            Mask(kind, tokens and max(tokens * page_tokens // block_tokens, 2))
            for kind, tokens in real.masks
        ),
        hidden_size=32,
        query_heads=2,
        prefill_heads=min(real.prefill_heads, 2),
        kv_heads=1,
        head=Head(24, 16, True) if real.head.is_latent else Head(16, 16, False),
        projections=((32, 64), (32, 32)),
        experts=4 if is_moe else 1,
        experts_per_token=2 if is_moe else 1,
        mlp_width=32,
        shared_mlp_width=0,
        page_tokens=page_tokens,
        dtype="float32",
        kv_dtype="float8_e4m3fn" if replica.kv_dtype == "fp8" else "float32",
    )


def _projections(coverage: Coverage) -> tuple[tuple[int, int], ...]:
    """Matrices that read the same input are one, as in an engine."""
    attention, replica = coverage.attention, coverage.replica
    tp, size = replica.tp, replica.model.hidden_size
    fused, outputs = Counter[int](), []
    for matrix in attention.query_matrices(size) + attention.kv_matrices(size):
        if matrix.name.endswith(_OUTPUT_MATRICES):
            outputs.append((matrix.inputs // tp, matrix.outputs))
        else:
            fused[matrix.inputs] += matrix.outputs // min(tp, matrix.most_shards)
    return (*fused.items(), *outputs)


def _layer_masks(coverage: Coverage, layers: int | None) -> tuple[Mask, ...]:
    """Keep the model's mix of masks, in whole repeats of a short pattern."""
    masks = list(coverage.layers_by_mask)
    common = Fraction(coverage.layers_by_mask[masks[0]], coverage.layers)
    count, length = common.limit_denominator(_LONGEST_LAYER_PATTERN).as_integer_ratio()
    pattern = masks[-1:] * max(length - count, len(masks) - 1) + masks[:1] * count
    wanted = min(layers or _DEFAULT_LAYERS, coverage.layers)
    return tuple(pattern * -(-wanted // len(pattern)))
