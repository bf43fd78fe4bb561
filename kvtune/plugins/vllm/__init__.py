"""The workings of the vLLM plug-in. They need only numpy: not vLLM, numba or polars."""
