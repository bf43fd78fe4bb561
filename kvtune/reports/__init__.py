"""Drawings of result records. Nothing here computes a result."""
