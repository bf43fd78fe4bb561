"""Validation of a plan on real pages and real attention. Needs the `gpu` extra."""
