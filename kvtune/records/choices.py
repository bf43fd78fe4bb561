"""Options with a fixed set of values."""

from enum import StrEnum


class HitRule(StrEnum):
    PREFIX = "prefix"  # leading cached blocks only, as engines do
    ANY = "any"  # every cached block, even after a miss


class Placement(StrEnum):
    WRITE_THROUGH = "write-through"  # mirrors the tiers above
    EXCLUSIVE = "exclusive"  # takes what the tier above evicts
