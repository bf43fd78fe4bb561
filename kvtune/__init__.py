"""Size and tune the KV cache of an LLM server from its request trace."""

__version__ = "0.1.0"
