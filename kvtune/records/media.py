"""The kinds of memory that a tier can be made of."""

from enum import StrEnum


class Medium(StrEnum):
    """Fastest first. The values are what options and documents call the tiers."""

    HBM = "hbm"
    DRAM = "dram"
    SSD = "ssd"
    SHARED = "shared"  # one store for the whole fleet, across the network


OWN_MEDIA = (Medium.HBM, Medium.DRAM, Medium.SSD)  # that each replica has to itself
