"""Models, GPUs, memory tiers and what prefill costs on them."""
