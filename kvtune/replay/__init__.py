"""Replays of a trace through one cache or a hierarchy of them."""
