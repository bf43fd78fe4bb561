"""Token eviction and KV quantization on a real model: what `retention` runs."""
