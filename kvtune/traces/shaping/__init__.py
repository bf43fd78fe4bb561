"""Functions from Trace to Trace. Each gives what reading the equivalent file would."""

from kvtune.traces.shaping.block_size import reblock
from kvtune.traces.shaping.filters import matching, sample
from kvtune.traces.shaping.output import with_output
from kvtune.traces.shaping.rate import at_rate
from kvtune.traces.shaping.selection import select
from kvtune.traces.shaping.users import with_users

__all__ = ["at_rate", "matching", "reblock", "sample", "select", "with_output", "with_users"]
