"""What a fleet's log of moves last said of a block, at any time and place."""

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.moves import MoveLog, Reason
from kvtune.sim.fleet_run import FleetRun
from kvtune.traces.tree import Floats, Int64s

NEVER = -np.inf


class MoveIndex:
    def __init__(self, run: FleetRun, log: MoveLog) -> None:
        self._tree, self._plan = run.trace.tree, run.deployment.plan
        self._replicas = run.deployment.replicas
        moves = log.rows[: log.size.moves]
        self._times_s = np.unique(moves.time_s)
        places = self._place(moves.level, run.requests.replica[moves.request], moves.lo)
        self._places, place = np.unique(places, return_inverse=True)
        keys = place * len(self._times_s) + np.searchsorted(self._times_s, moves.time_s)
        order = np.argsort(keys, kind="stable")
        self._keys, self._moves = keys[order], moves[order]

    def last_move(
        self, level: int, replica: Int64s, block: Int64s, time_s: Floats
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """When each block last came into or left a tier before `time_s`, and whether it came."""
        moved_s, came = np.full(len(block), NEVER), np.zeros(len(block), bool)
        if not len(self._keys):
            return moved_s, came
        places = self._place(np.full(len(block), level), replica, block)
        place = np.minimum(np.searchsorted(self._places, places), len(self._places) - 1)
        first_key = place * len(self._times_s)
        first = np.searchsorted(self._keys, first_key)
        index = np.searchsorted(
            self._keys, first_key + np.searchsorted(self._times_s, time_s, "right")
        )
        pending = np.flatnonzero(self._places[place] == places)
        while len(pending := pending[index[pending] > first[pending]]):
            index[pending] -= 1
            moves, blocks = self._moves[index[pending]], block[pending]
            is_arrival = moves.reason <= Reason.DEMOTED
            is_found = (moves.lo <= blocks) & (blocks < moves.hi)
            is_found &= ~is_arrival | (moves.time_s < time_s[pending])  # not the request's own
            found = pending[is_found]
            moved_s[found], came[found] = moves.time_s[is_found], is_arrival[is_found]
            pending = pending[~is_found]
        return moved_s, came

    def _place(self, level: Int64s, replica: Int64s, block: Int64s) -> Int64s:
        is_shared = np.array([tier.is_shared for tier in self._plan.tiers])[level]
        cache = level.astype(np.int64) * self._replicas + replica * ~is_shared
        run = np.searchsorted(self._tree.first_block, block, "right") - 1
        return np.asarray(cache * len(self._tree.parent) + run)
