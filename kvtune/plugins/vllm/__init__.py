"""What runs inside vLLM. It needs numpy, but not numba or polars."""
