"""The base of run-level policies that ask when an extent was last used."""

import numpy as np

from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans


class StampedPolicy(RunPolicy):
    """All blocks of one release get the same stamp, so it shows nothing of run boundaries."""

    stamps: Table  # by extent; `serial` orders releases that share a time
    releases: Row

    def release(self, spans: Spans, now: Moment) -> None:
        self.releases.made += 1
        self.unpin(spans, now)

    def stamp(self, extent: int, now: Moment) -> None:
        self.stamps[extent].time_s, self.stamps[extent].serial = now.time_s, self.releases.made


def stamped_parts(extents: Extents) -> tuple[Table, Row]:
    """Return the fields that a StampedPolicy adds."""
    stamps = new_table(len(extents.rows), time_s=np.float64, serial=np.int64)
    return stamps, new_row(made=np.int64)
