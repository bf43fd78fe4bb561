"""Attention through a block table. `plain` (torch) and `kernels` (Triton) have the same API."""
