"""What a scheduler asks of a hierarchy whose top tier is shared by running requests."""

from kvtune.cache.hierarchy import Hierarchy
from kvtune.native.structs import Row, Struct
from kvtune.policies.core.interface import Moment


class Pool(Struct):
    """A `row` is a request's row in the scheduler's table. Lengths are in tokens."""

    hierarchy: Hierarchy
    page_tokens: int

    def used_pages(self) -> int:
        """What running requests hold."""
        raise NotImplementedError

    def idle_pages(self) -> int:
        """What is cached, but held by none."""
        raise NotImplementedError

    def look_up(self, row: Row, request: int) -> int:
        """Return the pages that a request hits in all tiers. Nothing cached changes."""
        raise NotImplementedError

    def take_over(self, row: Row, tokens: int) -> int:
        """Stretch the latest look-up to `tokens`, which another replica sends. Return its pages."""
        return int(min(tokens // self.page_tokens, row.findable_blocks))

    def step_end(self, row: Row, start: int, budget: int) -> int:
        """Where a step that computes from `start` ends: at `start`, if the budget is too small."""
        return int(min(row.tokens, start + budget))

    def can_admit(self, row: Row, start: int, stop: int, reserved: int, spare_pages: int) -> bool:
        """Whether the request just looked up has room for its first step, and for `reserved`."""
        raise NotImplementedError

    def admit(self, row: Row, now: Moment, blocks: int, reserved: int, offered_blocks: int) -> None:
        """Pin its hit of `blocks`, keep room for `reserved`, and offer some to the tiers below."""
        raise NotImplementedError

    def can_compute(self, row: Row, now: Moment, stop: int) -> bool:
        """Let go of what the request has passed, and say whether its next step has room."""
        raise NotImplementedError

    def compute(self, row: Row, now: Moment, stop: int) -> bool:
        """Take that room, and say whether a request that didn't fit before now might."""
        raise NotImplementedError

    def release(self, row: Row, now: Moment, is_finished: bool) -> None:
        raise NotImplementedError

    # Decoding needs the pool only now and then.

    def room_tokens(self, row: Row) -> int:
        """The length beyond which a decoding request must be extended."""
        raise NotImplementedError

    def next_findable_tokens(self, row: Row) -> int:
        """The length at which extending it isn't enough, and it must `compute`."""
        return int(row.final_tokens)

    def can_extend(self, requests: int) -> bool:
        raise NotImplementedError

    def extend(self, row: Row, now: Moment, tokens: int) -> None:
        raise NotImplementedError

    def pages_for(self, tokens: int) -> int:
        return (tokens + self.page_tokens - 1) // self.page_tokens

    def publish(self, row: Row, now: Moment) -> None:
        """Note that a request's prompt has been computed."""
        if self.hierarchy.published_level < self.hierarchy.tiers.length():
            self.hierarchy.publish(row.input_tokens // self.page_tokens, now)

    def load_s(self, request: int) -> float:
        """How long the latest look-up's hits take to reach the top tier over idle links."""
        hierarchy, total_s = self.hierarchy, 0.0
        for level in range(1, hierarchy.tiers.length()):
            block_s = hierarchy.tiers.at(level).link.block_s
            total_s += hierarchy.loaded_blocks(level, request) * block_s
        return total_s

    def start_loads(self, now: Moment) -> float:
        """Queue the latest look-up's hits on their links, and return when all have arrived."""
        hierarchy, ready_s = self.hierarchy, now.time_s
        for level in range(1, hierarchy.tiers.length()):
            link = hierarchy.tiers.at(level).link
            load_s = hierarchy.loaded_blocks(level, now.request) * link.block_s
            if load_s:
                link.free_s = max(link.free_s, now.time_s) + load_s
                link.busy_s += load_s
                ready_s = max(ready_s, link.free_s)
        return ready_s
