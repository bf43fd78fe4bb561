"""Compile the kernels for real cards, with no GPU. Run as a script, it prints what they take.

The compiler needs a process of its own, because the other tests put Triton in interpreter mode.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import pytest
import torch

from kvtune.gpu.attention import tiles

pytest.importorskip("triton")

BF16, FP16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
CARDS = {"h100": tiles.H100, "l40s": tiles.Card(142, 99 * 1024, (8, 9))}
REGISTERS_PER_MULTIPROCESSOR = 65536
MAX_SPILL_BYTES = 128  # a thread

# Card, head size, group, page tokens, q type, KV type, window.
VARIANTS = [
    ("h100", 128, 4, 16, BF16, BF16, None),
    ("h100", 128, 8, 512, BF16, FP8, None),
    ("h100", 64, 7, 24, FP16, FP16, 128),
    ("h100", 256, 1, 64, BF16, BF16, 1024),
    ("l40s", 256, 2, 16, BF16, BF16, None),
    ("h100", 576, 16, 64, BF16, BF16, None),
    ("l40s", 576, 128, 64, BF16, BF16, 2048),
]


@pytest.fixture(scope="module")
def builds():
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_every_variant_builds_into_a_kernel_that_fits(builds):
    # One test, so that parallel test workers don't each compile everything.
    assert len(builds) == len(VARIANTS)
    for (card_name, head_size, *_), variant in zip(VARIANTS, builds, strict=True):
        card = CARDS[card_name]
        assert [kernel["name"] for kernel in variant] == ["_prefill", "_decode_split", "_merge"], (
            "other lengths must reuse the first call's kernels"
        )
        for kernel in variant:
            assert kernel["shared_bytes"] <= card.shared_bytes, kernel
            assert kernel["spill_bytes"] <= MAX_SPILL_BYTES, kernel
        prefill, decode, _ = variant
        assert prefill["has_async_copies"], prefill
        assert decode["has_async_copies"], decode
        assert prefill["has_wgmma"] == (card is tiles.H100 and head_size < 512)
        chosen = tiles.decode_tiles(card, head_size)
        resident = chosen.programs_per_multiprocessor
        assert resident * decode["shared_bytes"] <= card.shared_bytes
        assert resident * decode["registers"] * 32 * chosen.warps <= REGISTERS_PER_MULTIPROCESSOR


def compile_variant(card_name, head_size, group, page_tokens, dtype, kv_dtype, window):
    """Call the public functions at several lengths, with every launch cut short once compiled."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    from kvtune.gpu.attention import kernels

    card, compiled = CARDS[card_name], {}
    target = GPUTarget("cuda", 10 * card.capability[0] + card.capability[1], 32)
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: card_name,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )

    def compile_only(function, grid):
        def launch(*arguments, **options):
            kernel = function.warmup(*arguments, grid=grid, **options)
            compiled[kernel.hash] = kernel

        return launch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JITFunction, "__getitem__", compile_only)
        patch.setattr(kernels, "card_of", lambda _: card)
        k, v = torch.empty(4, 2, page_tokens, 8, head_size, dtype=kv_dtype).unbind(1)
        v = k[..., :512] if head_size >= 512 else v
        for batch, pages in ((1, 1), (3, 37), (16, 1024)):
            q = torch.empty(batch, 8 * group, head_size, dtype=dtype)
            table = torch.empty(batch + 1, pages, dtype=torch.int32)[1:]
            starts = torch.empty(pages + batch + 1, dtype=torch.int32)[pages:]
            inputs, tokens = (q, k, v, table), pages * page_tokens
            kernels.paged_prefill(
                *inputs, starts, starts[1:], max_query_tokens=pages, window_tokens=window
            )
            kernels.paged_decode(
                *inputs, starts[1:], max_context_tokens=tokens, window_tokens=window
            )
    return [resources(kernel) for kernel in compiled.values()]


def resources(kernel):
    from triton import knobs

    with NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return {
        "name": kernel.name,
        "shared_bytes": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spill_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "has_wgmma": "wgmma.mma_async" in kernel.asm["ptx"],
        "has_async_copies": "cp.async.cg" in kernel.asm["ptx"],
    }


if __name__ == "__main__":
    for each in VARIANTS:
        print(json.dumps(compile_variant(*each)), flush=True)
