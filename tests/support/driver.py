"""Drive a real Cache from Python, in terms of block numbers."""

from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.spec import PolicySpec
from tests.support.replays import squared_cost


class Driver:
    """Takes blocks shallow ones first, and returns lists of them, evictions in their order."""

    def __init__(self, trace, policy, capacity_blocks, **settings):
        setup = Setup(trace, capacity_blocks, squared_cost(trace), **settings)
        self.cache = Cache.of(PolicySpec.parse(policy).build(setup), capacity_blocks)
        self._trace = trace
        self._now = Moment(0, 0.0)
        starts, depths = trace.tree.first_block.tolist(), trace.tree.depth.tolist()
        self._runs = [range(starts[run], starts[run + 1]) for run in range(len(depths))]
        self._place = {
            block: (run, depths[run] + offset)
            for run, blocks in enumerate(self._runs)
            for offset, block in enumerate(blocks)
        }
        self._everything = self._spans_of(range(trace.unique_blocks))
        self._output = Spans.with_room(trace.unique_blocks)

    def prompt(self, request):
        blocks, run = [], self._trace.last_run[request]
        while run >= 0:
            blocks, run = [*self._runs[run], *blocks], self._trace.tree.parent[run]
        return blocks

    def arrive(self, request, time_s=None):
        """Move on to `request`, and return what expired."""
        time_s = self._trace.arrival_s[request] if time_s is None else time_s
        self._now = Moment(request, float(time_s))
        self.cache.advance(self._now, self._output)
        return self._take_output()

    def finish(self, request, output_tokens):
        self.cache.finish(int(output_tokens), Moment(request, self._now.time_s), self._output)

    def match(self, blocks=None):
        spans = self._everything if blocks is None else self._spans_of(blocks)
        self.cache.match(spans, self._output)
        return sorted(self._take_output())

    def use(self, blocks):
        """Pin and store `blocks`, which must fit, and return the evicted and the admitted."""
        spans = self._spans_of(blocks)
        wanted = self.cache.acquire(spans, self._now)
        assert self.cache.make_room(wanted, self._now, self._output)
        evicted = self._take_output()
        self.cache.admit(spans, self._now, self._output)
        admitted = sorted(self._take_output())
        assert len(admitted) == wanted
        return evicted, admitted

    def make_room(self, count):
        """Return whether `count` more blocks fit, and what was evicted for them."""
        return self.cache.make_room(count, self._now, self._output), self._take_output()

    def release(self, blocks):
        self.cache.release(self._spans_of(blocks), self._now)

    def remove(self, blocks):
        self.cache.remove(self._spans_of(blocks), self._output)
        return sorted(self._take_output())

    def _spans_of(self, blocks):
        rows = []
        for block in blocks:
            run, depth = self._place[block]
            if rows and rows[-1][0] == run and rows[-1][2] == block:
                rows[-1][2] += 1
            else:
                rows.append([run, block, block + 1, depth])
        spans = Spans.with_room(len(rows) + 1)
        spans.rows[: len(rows)] = [tuple(row) for row in rows]
        spans.size.spans, spans.size.blocks = len(rows), len(blocks)
        return spans

    def _take_output(self):
        blocks = []
        for run, lo, hi, depth in self._output.rows[: self._output.size.spans].tolist():
            assert lo < hi
            assert self._place[lo] == (run, depth)
            assert self._place[hi - 1][0] == run
            blocks += reversed(range(lo, hi))
        assert len(blocks) == len(set(blocks)) == self._output.size.blocks
        self._output.clear()
        return blocks
