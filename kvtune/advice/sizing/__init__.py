"""How large each tier should be, and what it is worth."""

from kvtune.advice.sizing.size_up import size_up
from kvtune.records.sizing import SizingGoals

__all__ = ["SizingGoals", "size_up"]
