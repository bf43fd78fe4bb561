"""Mooncake Store: memory pooled across machines, which a whole fleet shares."""
