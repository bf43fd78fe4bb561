"""Typed results and stored documents. Nothing here imports a heavy library."""
