"""Invented recordings, as the recorder's header and rows."""


def header(**changes):
    server = {"engine": "vllm", "gpu_blocks": 1024, "hbm_bytes": 2**33}
    ids = {"key_id": "k1", "hashing_id": "h1", "replica": "r1", "file_number": 0}
    return {
        "kvtune_recording": 1,
        **ids,
        "block_size": 64,
        "model": "m",
        "server": server,
    } | changes


def finished(arrival_s, hashes, input_tokens=None, output_tokens=1, **changes):
    """`hashes` has a letter for each block."""
    input_tokens = 64 * len(hashes) + 1 if input_tokens is None else input_tokens
    return {
        "arrival_us": (1_800_000_000 + arrival_s) * 10**6,
        "duration_s": 0.5,
        "input_tokens": input_tokens,
        "prefilled_tokens": input_tokens,
        "output_tokens": output_tokens,
        "finish_reason": "stop",
        "local_hit_tokens": 0,
        "external_hit_tokens": 0,
        "block_hashes": [letter * 16 for letter in hashes],
    } | changes


def reset(time_s, all_tiers=True):
    return {"cache_reset_us": (1_800_000_000 + time_s) * 10**6, "all_tiers": all_tiers}
