"""Both back ends against dense float64 attention. Without a GPU, Triton's interpreter runs."""

import inspect
import mmap
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pytest
import torch

from kvtune.errors import InputError
from kvtune.gpu.attention import plain

pytest.importorskip("triton")
from kvtune.gpu.attention import kernels
from kvtune.gpu.attention.decode import split_count

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP8 = torch.float8_e4m3fn
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}
WILD_PAGE = 2**30

both = pytest.mark.parametrize("back_end", [plain, kernels], ids=["plain", "kernels"])
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="bf16 kernels need a GPU")


@dataclass
class Batch:
    """Sequences of (cached, new) tokens in shuffled, strided pages. All else is NaN or wild."""

    lengths: list[tuple[int, int]]
    heads: tuple[int, int] = (4, 2)
    head_size: int = 64
    page_tokens: int = 16
    window: int | None = None
    dtype: torch.dtype = torch.float16
    kv_dtype: torch.dtype | None = None
    q_scale: float = 1.0
    is_chunked: bool = False
    latent_values: int | None = None

    def __post_init__(self):
        torch.manual_seed(0)
        self.contexts = [cached + new for cached, new in self.lengths]
        self.starts = [0, *accumulate(new for _, new in self.lengths)]
        fused = torch.randn(self.starts[-1], self.heads[0] + 2, self.head_size) * self.q_scale
        self.q = fused.to(DEVICE, self.dtype)[:, 1:-1]
        kv_dtype, token = self.kv_dtype or self.dtype, (self.heads[1], self.head_size)
        self.dense = [torch.randn(2, n, *token).to(kv_dtype).float() for n in self.contexts]
        most_pages = -(-max(self.contexts) // self.page_tokens) + 1
        self.table = torch.full((len(self.lengths), most_pages), WILD_PAGE, dtype=torch.int32)
        free = torch.randperm(self.table.numel()).tolist()
        pool = torch.full((len(free), 3, self.page_tokens, *token), torch.nan)
        for row, (cached, new), kv in zip(self.table, self.lengths, self.dense, strict=True):
            oldest = self.oldest(cached)
            for index in range(oldest // self.page_tokens, -(-(cached + new) // self.page_tokens)):
                row[index], first = free.pop(), index * self.page_tokens
                kept = kv[:, max(first, oldest) : first + self.page_tokens]
                slot = max(oldest - first, 0)
                pool[row[index], 1:, slot : slot + kept.shape[1]] = kept
        _, self.k, self.v = pool.to(DEVICE, kv_dtype).unbind(1)
        if self.latent_values:
            self.v = self.k[..., : self.latent_values]

    def oldest(self, position):
        if self.is_chunked:
            return position // self.window * self.window
        return max(position + 1 - self.window, 0) if self.window else 0

    def prefill(self, back_end):
        return back_end.paged_prefill(
            *(self.q, self.k, self.v, self.table.to(DEVICE)),
            *(int32(self.starts), int32(self.contexts)),
            max_query_tokens=max(new for _, new in self.lengths),
            window_tokens=self.window,
            is_chunked=self.is_chunked,
        )

    def decode(self, back_end):
        return back_end.paged_decode(
            *(self.q, self.k, self.v, self.table.to(DEVICE), int32(self.contexts)),
            max_context_tokens=max(self.contexts),
            window_tokens=self.window,
            is_chunked=self.is_chunked,
        )

    def reference(self):
        q, rows = self.q.cpu().double().numpy(), []
        for (cached, new), kv in zip(self.lengths, self.dense, strict=True):
            k, v = np.repeat(kv.double().numpy(), self.heads[0] // self.heads[1], axis=2)
            v = k[..., : self.latent_values] if self.latent_values else v
            for stop in range(cached + 1, cached + new + 1):
                seen = slice(self.oldest(stop - 1), stop)
                scores = np.einsum("hd,thd->ht", q[len(rows)], k[seen]) / self.head_size**0.5
                weights = np.exp(scores - scores.max(1, keepdims=True))
                rows.append(np.einsum("ht,thd->hd", weights, v[seen]) / weights.sum(1)[:, None])
        return np.stack(rows)

    def error(self, output):
        """The worst relative error of any one token's head."""
        expected = self.reference()
        assert (output.shape, output.dtype) == (expected.shape, self.dtype)
        difference = output.cpu().double().numpy() - expected
        return (np.linalg.norm(difference, axis=2) / np.linalg.norm(expected, axis=2)).max()


def int32(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


VARIANTS = [
    pytest.param({}, id="gqa"),
    pytest.param({"heads": (2, 2), "head_size": 128}, id="mha-128"),
    pytest.param({"heads": (3, 1), "head_size": 256, "page_tokens": 32}, id="group-3-256"),
    pytest.param({"heads": (20, 1), "page_tokens": 24}, id="group-20-odd-pages"),
    pytest.param({"page_tokens": 512}, id="large-pages"),
    pytest.param({"kv_dtype": FP8, "head_size": 128}, id="fp8"),
    pytest.param({"q_scale": 40.0}, id="large-scores"),
    pytest.param({"window": 1}, id="window-1"),
    pytest.param({"window": 37, "heads": (7, 1)}, id="window-37"),
    pytest.param({"window": 128, "page_tokens": 128}, id="window-of-a-page"),
    pytest.param({"window": 530, "kv_dtype": FP8}, id="window-530-fp8"),
    pytest.param({"window": 37, "is_chunked": True}, id="chunk-37"),
    pytest.param({"window": 300, "is_chunked": True, "page_tokens": 64}, id="chunk-300"),
    *(
        pytest.param({"dtype": torch.bfloat16, **more}, id=f"bf16-{name}", marks=needs_gpu)
        for name, more in {"128": {"head_size": 128}, "fp8": {"kv_dtype": FP8}}.items()
    ),
]


@both
@pytest.mark.parametrize("variant", VARIANTS)
def test_prefill_matches_float64(back_end, variant):
    batch = Batch([(0, 1), (0, 131), (40, 0), (127, 2), (256, 64), (601, 7)], **variant)
    assert batch.error(batch.prefill(back_end)) < TOLERANCE[batch.dtype]


@both
@pytest.mark.parametrize("variant", VARIANTS)
def test_decode_matches_float64(back_end, variant):
    batch = Batch([(cached, 1) for cached in (0, 16, 127, 300, 800)], **variant)
    assert batch.error(batch.decode(back_end)) < TOLERANCE[batch.dtype]


@both
@pytest.mark.parametrize(
    "variant",
    [
        {"head_size": 576, "heads": (3, 1)},
        {"head_size": 576, "heads": (20, 1), "page_tokens": 64, "kv_dtype": FP8},
        {"head_size": 512, "heads": (2, 1), "window": 37},
    ],
    ids=["576", "576-fp8-two-tiles-of-heads", "512-window"],
)
def test_latent_attention_matches_float64(back_end, variant):
    batch = Batch([(0, 1), (0, 9), (40, 0), (93, 7)], latent_values=512, **variant)
    assert batch.error(batch.prefill(back_end)) < TOLERANCE[batch.dtype]
    batch = Batch([(0, 1), (520, 1)], latent_values=512, **variant)
    assert batch.error(batch.decode(back_end)) < TOLERANCE[batch.dtype]


def test_decode_merges_more_splits_than_fit_one_step():
    batch = Batch([(9000, 1)], heads=(2, 1), q_scale=3.0)
    assert batch.error(batch.decode(kernels)) < TOLERANCE[batch.dtype]


@both
def test_a_wrong_page_exceeds_the_tolerance(back_end):
    batch = Batch([(300, 1), (300, 1)])
    batch.table[0, 5] = batch.table[1, 5]
    assert batch.error(batch.decode(back_end)) > 20 * TOLERANCE[batch.dtype]


@pytest.mark.parametrize("window", [None, 9])
def test_plain_takes_any_shape_in_fp32_and_in_chunks(window, monkeypatch):
    monkeypatch.setattr(plain, "_MAX_SCORES", 2000)
    shape = {"head_size": 10, "page_tokens": 3, "dtype": torch.float32}
    batch = Batch([(0, 50), (31, 47)], window=window, **shape)
    assert batch.error(batch.prefill(plain)) < TOLERANCE[batch.dtype]


def test_pages_past_two_to_the_31_elements():
    batch = Batch([(40, 1)], heads=(2, 1))
    page_stride, first_page = 2**20, 2**11 + 1
    size_bytes = 2 * page_stride * (first_page + len(batch.k))
    try:
        if DEVICE == "cuda":
            pool = torch.empty(size_bytes // 2, dtype=torch.float16, device=DEVICE)
        else:  # takes memory only where it is written
            pool = torch.frombuffer(mmap.mmap(-1, size_bytes), dtype=torch.float16)
    except (OSError, torch.OutOfMemoryError):
        pytest.skip("no room for a 4 GiB pool")
    far = pool.view(-1, page_stride)[:, : 2 * 16 * 64].unflatten(1, (2, 16, 1, 64))
    far[first_page:] = torch.stack([batch.k, batch.v], 1)
    batch.k, batch.v = far.unbind(1)
    batch.table += first_page
    assert batch.error(batch.prefill(kernels)) < TOLERANCE[batch.dtype]
    assert batch.error(batch.decode(kernels)) < TOLERANCE[batch.dtype]


@pytest.mark.parametrize(
    ("streams", "tokens", "splits"), [(8, 131072, 66), (512, 8192, 1), (4096, 8192, 1), (8, 600, 2)]
)
def test_splits_fill_the_card_once(streams, tokens, splits):
    assert split_count(528, streams, tokens) == splits


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"head_size": 96}, "size 64, 128, 256, not 96"),
        ({"head_size": 96, "latent_values": 64}, "latents of 576 .* not 96 with 64"),
        ({"page_tokens": 8}, "at least 16 tokens, not 8"),
        ({"dtype": torch.float32}, "not torch.float32"),
        ({"kv_dtype": torch.float8_e5m2}, "float8_e5m2"),
        ({"heads": (3, 2)}, "3 query heads can't share 2"),
        ({"window": 0}, "window_tokens must be at least 1"),
    ],
)
def test_unsupported_shapes_are_refused(variant, message):
    batch = Batch([(20, 1)], **variant)
    for call in (batch.prefill, batch.decode):
        with pytest.raises(InputError, match=message):
            call(kernels)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("table", torch.Tensor.long, "must be int32"),
        ("table", lambda table: table[:1], "a batch of 2"),
        ("v", torch.Tensor.contiguous, "same strides"),
    ],
)
def test_mismatched_arguments_are_refused(name, change, message):
    batch = Batch([(20, 1), (3, 1)])
    setattr(batch, name, change(getattr(batch, name)))
    with pytest.raises(InputError, match=message):
        batch.decode(kernels)


@pytest.mark.parametrize("name", ["paged_prefill", "paged_decode"])
def test_the_back_ends_have_one_signature(name):
    assert inspect.signature(getattr(plain, name)) == inspect.signature(getattr(kernels, name))
