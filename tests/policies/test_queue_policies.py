"""clock, sieve, slru, twoq, gdsf and random: cases worked by hand, then long prompts.

They move whole lines of blocks at once, which must come to the same as one block at a time.
"""

import random
from collections import Counter

import pytest

from tests.support.driver import Driver
from tests.support.reference_policies import Reference
from tests.support.replays import hits
from tests.support.traces import branching_prompts, letters, trace_of


def victims(policy, capacity, text, held=""):
    """Return the letters in the order that they leave. `held` ones are pinned up to a `.`."""
    requests = text.replace(".", "")
    driver, names, left = Driver(trace_of(letters(requests)), policy, capacity), {}, ""
    pins, request = [], 0
    for letter in text:
        if letter == ".":
            driver.release(pins)
            continue
        blocks, request = driver.prompt(request), request + 1
        is_held = letter in held and blocks[0] not in names
        names[blocks[0]] = letter
        left += "".join(names[block] for block in driver.use(blocks)[0])
        if is_held:
            pins += blocks
        else:
            driver.release(blocks)
    return left


@pytest.mark.parametrize(
    ("policy", "capacity", "text", "expected"),
    [
        # A's hit sends it behind C, and it is spared once.
        ("clock", 3, "ABCADEFG", "BCAD"),
        # The hand leaves A behind, and new blocks keep it from coming round.
        ("sieve", 3, "ABCADEFG", "BCDE"),
        # Every bit is set, so the hand goes all the way round.
        ("sieve", 3, "ABCCBADE", "AB"),
        # AB|CD; A's hit moves it up and C down: BC|DA.
        ("slru:segments=2", 4, "ABCDAEFG", "BCE"),
        ("slru:segments=1", 3, "ABCADEF", "BCA"),
        # A's hit in the FIFO doesn't count. Back from the ghosts, it outlasts the newer blocks.
        ("twoq", 4, "ABCDAEAFGHI", "ABCDEF"),
        # With two ghosts, A is forgotten by the time it returns, so it passes through again.
        ("twoq", 4, "ABCDEFGAHIJK", "ABCDEFGA"),
        # A stands at 3. B, C, D and E enter at 1, 2, 3 and 4, and A is older than D.
        ("gdsf", 2, "AAABCDEF", "BCAD"),
    ],
)
def test_victims_worked_by_hand(policy, capacity, text, expected):
    assert victims(policy, capacity, text) == expected


@pytest.mark.parametrize("policy", ["clock", "slru:segments=1", "twoq", "gdsf"])
def test_a_pinned_block_keeps_its_place(policy):
    assert victims(policy, 2, "ABCDEFGHIJKL.MN", held="A") == "BCDEFGHIJKAL"


def test_random_draws_evenly_among_the_unpinned():
    counts = Counter(victims(f"random:seed={seed}", 4, "ABCDE", held="B") for seed in range(300))
    assert set(counts) == set("ACD")
    assert all(70 < count < 130 for count in counts.values())  # 100, with a deviation of 8.2


def test_random_follows_its_seed():
    trace = trace_of(branching_prompts(0))
    first, again, other = (hits(trace, f"random:seed={seed}", 30, "any") for seed in (1, 1, 2))
    assert first == again != other


class Clock(Reference):
    def __init__(self, capacity):
        super().__init__(capacity, None)
        self.marked = set()

    def hit(self, block):
        self.marked.add(block)

    def evict(self):
        while (block := super().evict()) in self.marked:
            self.marked.remove(block)
            self.insert(block)
        return block


class Sieve(Clock):
    hand = 0

    def evict(self):
        queue = self.queues[0]
        while queue[self.hand] in self.pinned or queue[self.hand] in self.marked:
            self.marked -= {queue[self.hand]} - self.pinned
            self.hand = (self.hand + 1) % len(queue)
        block = queue.pop(self.hand)
        if self.hand == len(queue):
            self.hand = 0
        return block


class Slru(Reference):
    def __init__(self, capacity):
        super().__init__(capacity, None)
        self.queues, self.size = [[], [], [], []], capacity // 4

    def insert(self, block):
        with_room = (queue for queue in self.queues if len(queue) < self.size)
        next(with_room, self.queues[0]).append(block)

    def hit(self, block):
        level = min(next(n for n, queue in enumerate(self.queues) if block in queue) + 1, 3)
        self.queues[level].append(self.unlist(block))
        if len(self.queues[level]) > self.size:
            self.queues[level - 1].append(self.queues[level].pop(0))

    def evict(self):
        return self.unlist(next(block for queue in self.queues for block in self.unpinned(queue)))


class TwoQ(Reference):
    def __init__(self, capacity):
        super().__init__(capacity, None)
        self.small, self.main = self.queues
        self.ghosts, self.returning = [], set()

    def miss(self, block):
        if block in self.ghosts:
            self.ghosts.remove(block)
            self.returning.add(block)

    def hit(self, block):
        if block in self.main:
            self.main.append(self.unlist(block))

    def insert(self, block):
        (self.main if block in self.returning else self.small).append(block)
        self.returning.discard(block)

    def evict(self):
        is_over = len(self.small) > self.capacity // 4
        block = self.unpinned(self.small + self.main if is_over else self.main + self.small)[0]
        if block in self.small:
            self.ghosts = [*self.ghosts, block][-(self.capacity // 2) :]
        return self.unlist(block)


class Gdsf(Reference):
    def __init__(self, capacity):
        super().__init__(capacity, None)
        self.uses, self.priority, self.floor = Counter(), {}, 0

    def insert(self, block):
        super().insert(block)
        self.uses[block] += 1
        self.priority[block] = self.floor + self.uses[block]

    def hit(self, block):
        self.insert(self.unlist(block))

    def worth(self, block):
        return self.priority[block]

    def evict(self):
        block = super().evict()
        self.floor = self.priority[block]
        del self.uses[block]
        return block


@pytest.mark.parametrize("reference_class", [Clock, Sieve, Slru, TwoQ, Gdsf])
@pytest.mark.parametrize("capacity", [3, 26, 90])
def test_lines_move_as_their_blocks_would_one_by_one(reference_class, capacity):
    for seed in range(6):
        trace, rng = trace_of(branching_prompts(seed)), random.Random(seed)
        driver = Driver(trace, reference_class.__name__.lower(), capacity)
        reference = reference_class(capacity)
        for request in range(len(trace)):
            blocks = driver.prompt(rng.choice([request, rng.randint(0, request)]))[:capacity]
            assert driver.use(blocks)[0] == reference.store(blocks, request), (seed, request)
            driver.release(blocks)
