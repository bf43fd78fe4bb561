"""The shapes of a layer's parts, and the weight matrices that follow from them."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

Positive = Annotated[int, Meta(ge=1, le=2**31)]
OrZero = Annotated[int, Meta(ge=0, le=2**31)]
Heads = Annotated[int, Meta(ge=1, le=4096)]

# Gates are routers and the like, which no checkpoint quantizes.
Part = Literal["attention", "mlp", "shared_experts", "experts", "gates", "head", "embeddings"]

ACTIVATION_BYTES = 2
FLOAT32_BYTES = 4


class Matrix(NamedTuple):
    """One weight matrix. `name` is its module's within a layer, as most checkpoints spell it."""

    name: str
    inputs: int
    outputs: int
    part: Part = "attention"
    most_shards: int = 2**31  # further tensor-parallel ranks hold copies

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class LatentAttention:
    """Multi-head latent attention (MLA): all heads share one compressed vector per token."""

    kv_rank: Positive
    rope_size: OrZero
    query_rank: OrZero = 0  # 0: queries aren't compressed
    output_rank: OrZero = 0  # DeepSeek-V4: heads read the latent as it is, then shrink in groups
    output_groups: Positive = 1


@dataclass(frozen=True)
class Attention:
    """`head_size` is that of queries and keys."""

    query_heads: Heads
    kv_heads: Heads
    head_size: Positive
    value_size: OrZero = 0  # 0: the same
    gated: bool = False
    latent: LatentAttention | None = None

    @property
    def output_size(self) -> int:
        return self.query_heads * (self.value_size or self.head_size)

    @property
    def head_elements(self) -> int:
        """What one KV head caches of a token."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_size
        return self.head_size + (self.value_size or self.head_size)

    def pair_flops(self, is_sparse: bool) -> int:
        """Sparse kernels can't share expanded keys among queries, so they work on the latent."""
        if self.latent and is_sparse and not self.latent.output_rank:
            return 2 * self.query_heads * (self.head_elements + self.latent.kv_rank)
        return 2 * (self.query_heads * self.head_size + self.output_size)

    def query_matrices(self, hidden_size: int) -> list[Matrix]:
        """Return all that a layer needs if it reads another's KV."""
        latent, queries = self.latent, self.query_heads * self.head_size
        found = [Matrix("self_attn.q_proj", hidden_size, queries)]
        if latent and latent.query_rank:
            found = [
                Matrix("self_attn.q_a_proj", hidden_size, latent.query_rank, most_shards=1),
                Matrix("self_attn.q_b_proj", latent.query_rank, queries),
            ]
        if self.gated:  # stored with the queries, except beside a latent
            name = "self_attn.g_proj" if latent else "self_attn.q_proj"
            found.append(Matrix(name, hidden_size, self.output_size))
        if latent and latent.output_rank:
            return [
                *found,
                Matrix("self_attn.wo_a", self.output_size, latent.output_rank),
                Matrix("self_attn.wo_b", latent.output_groups * latent.output_rank, hidden_size),
            ]
        return [*found, Matrix("self_attn.o_proj", self.output_size, hidden_size)]

    def kv_matrices(self, hidden_size: int) -> list[Matrix]:
        latent, heads = self.latent, self.kv_heads
        if not latent:
            values = self.head_elements - self.head_size
            return [
                Matrix("self_attn.k_proj", hidden_size, heads * self.head_size, most_shards=heads),
                Matrix("self_attn.v_proj", hidden_size, heads * values, most_shards=heads),
            ]
        down = Matrix(
            "self_attn.kv_a_proj_with_mqa", hidden_size, self.head_elements, most_shards=1
        )
        expanded = self.query_heads * (self.head_size - latent.rope_size) + self.output_size
        up = Matrix("self_attn.kv_b_proj", latent.kv_rank, expanded)
        return [down] if latent.output_rank else [down, up]


@dataclass(frozen=True)
class Indexer:
    """Scores every cached token, with a small key of its own, to pick those that are attended."""

    heads: Heads
    head_size: Positive
    query_rank: OrZero = 0  # 0: its queries come from the hidden state
    fp8_keys: bool = True

    @property
    def key_bytes(self) -> int:
        scales = FLOAT32_BYTES * -(-self.head_size // 128)
        return self.head_size + scales if self.fp8_keys else ACTIVATION_BYTES * self.head_size

    def matrices(self, hidden_size: int) -> list[Matrix]:
        queries, name = self.heads * self.head_size, "self_attn.indexer"
        key = Matrix(f"{name}.wk", hidden_size, self.head_size, most_shards=1)
        if not self.query_rank:
            return [Matrix(f"{name}.wq", hidden_size, queries, most_shards=self.heads), key]
        return [
            Matrix(f"{name}.wq_b", self.query_rank, queries, most_shards=1),
            Matrix(f"{name}.weights_proj", hidden_size, self.heads, "gates", 1),
            key,
        ]


@dataclass(frozen=True)
class Recurrence:
    """A layer that keeps a key x value matrix per value head, and a short convolution's inputs.

    In Mamba2's terms, key heads are groups and the key size is the state size.
    """

    key_heads: Heads
    value_heads: Heads
    key_size: Positive
    value_size: Positive
    rule: Literal["delta_net", "kimi_delta", "mamba2"] = "delta_net"
    conv_kernel: Positive = 4
    float32_state: bool = False
    gate_rank: OrZero = 0  # of Kimi's output gate; 0: full

    @property
    def flops_per_token(self) -> int:
        # A multiply-add a pass over the state: update, read out and, in a delta rule, recall.
        passes = 2 if self.rule == "mamba2" else 3
        return 2 * passes * self.value_heads * self.key_size * self.value_size

    def state_bytes(self, tp: int, float32: bool) -> int:
        """Return one state's bytes, summed over ranks. Every rank holds at least one key head."""
        values = self.value_heads * self.value_size
        conv = (self.conv_kernel - 1) * (2 * max(self.key_heads, tp) * self.key_size + values)
        element_bytes = FLOAT32_BYTES if float32 or self.float32_state else ACTIVATION_BYTES
        return conv * ACTIVATION_BYTES + values * self.key_size * element_bytes

    def matrices(self, hidden_size: int) -> list[Matrix]:
        keys, values = self.key_heads * self.key_size, self.value_heads * self.value_size
        if self.rule == "mamba2":
            return [
                Matrix("mixer.in_proj", hidden_size, 2 * keys + 2 * values + self.value_heads),
                Matrix("mixer.out_proj", values, hidden_size),
            ]
        if self.rule == "delta_net":
            return [
                Matrix("linear_attn.in_proj_qkv", hidden_size, 2 * keys + values),
                Matrix("linear_attn.in_proj_z", hidden_size, values),
                Matrix("linear_attn.in_proj_ba", hidden_size, 2 * self.value_heads, "gates"),
                Matrix("linear_attn.out_proj", values, hidden_size),
            ]
        gate = [Matrix("self_attn.g_a_proj", hidden_size, self.gate_rank, most_shards=1)]
        return [
            Matrix("self_attn.q_proj", hidden_size, 2 * keys + values),
            Matrix("self_attn.f_a_proj", hidden_size, self.key_size, most_shards=1),
            Matrix("self_attn.f_b_proj", self.key_size, keys),
            Matrix("self_attn.b_proj", hidden_size, self.value_heads),
            *(gate if self.gate_rank else []),
            Matrix("self_attn.g_proj", self.gate_rank or hidden_size, values),
            Matrix("self_attn.o_proj", values, hidden_size),
        ]


@dataclass(frozen=True)
class Mlp:
    """The dense feed-forward blocks of one width."""

    layers: Positive
    width: Positive

    def matrices(self, hidden_size: int, gated: bool) -> list[Matrix]:
        return _feed_forward("mlp", "mlp", hidden_size, self.width, gated)


@dataclass(frozen=True)
class Experts:
    """The mixture-of-experts (MoE) blocks."""

    layers: Positive
    count: Positive
    per_token: Positive
    width: Positive
    shared_width: OrZero = 0  # summed over the experts that every token passes through
    latent_size: OrZero = 0  # routed experts work at this size; 0: the hidden size

    def matrices(self, hidden_size: int, gated: bool) -> list[Matrix]:
        """Return a layer's matrices, with one routed expert standing for all."""
        size, shared = self.latent_size or hidden_size, self.shared_width
        found = [
            Matrix("mlp.gate", hidden_size, self.count, "gates", 1),
            *_feed_forward("mlp.experts.0", "experts", size, self.width, gated),
        ]
        if shared:
            found += _feed_forward(
                "mlp.shared_experts", "shared_experts", hidden_size, shared, gated
            )
        if self.latent_size:
            found += [
                Matrix("mlp.fc1_latent_proj", hidden_size, size, "shared_experts", 1),
                Matrix("mlp.fc2_latent_proj", size, hidden_size, "shared_experts", 1),
            ]
        return found


def _feed_forward(module: str, part: Part, size: int, width: int, gated: bool) -> list[Matrix]:
    ups = ("gate_proj", "up_proj") if gated else ("up_proj",)
    down = Matrix(f"{module}.down_proj", width, size, part)
    return [*(Matrix(f"{module}.{name}", size, width, part) for name in ups), down]
