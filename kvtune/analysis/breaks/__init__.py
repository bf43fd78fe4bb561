"""Finds prompts that share less of their prefix than they could, and says whose they are."""
