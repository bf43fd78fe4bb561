"""Each policy block by block, on plain lists that run from the oldest to the newest."""

import math


class Reference:
    """The cache model: a request's blocks become cached, and none makes room for another."""

    def __init__(self, capacity, requests):
        self.capacity, self.requests = capacity, requests
        self.held = set()
        self.queues = ([], [])

    def store(self, blocks, request):
        """Keep as many leading `blocks` as fit. Return the victims in the order that they left."""
        self.request = request
        self.discard(blocks[self.capacity :])
        oldest_first = blocks[: self.capacity][::-1]
        self.pinned = set(oldest_first)
        for block in oldest_first:
            if block not in self.held:
                self.miss(block)
        victims = [self.evict() for _ in range(len(self.held | self.pinned) - self.capacity)]
        for block in oldest_first:
            (self.hit if block in self.held else self.insert)(block)
        self.held = self.held - set(victims) | self.pinned
        return victims

    def discard(self, blocks):
        for block in self.held.intersection(blocks):
            self.held.remove(block)
            self.unlist(block)

    def unlist(self, block):
        next(queue for queue in self.queues if block in queue).remove(block)
        return block

    def unpinned(self, queue):
        return [block for block in queue if block not in self.pinned]

    def miss(self, block):
        pass

    def hit(self, block):
        pass

    def insert(self, block):
        self.queues[0].append(block)

    def evict(self):
        return self.unlist(min(self.unpinned(self.queues[0]), key=self.worth))

    def worth(self, block):
        """The lowest goes first, and the oldest among equals."""
        return 0


class Fifo(Reference):
    pass


class Lru(Reference):
    def hit(self, block):
        self.queues[0].append(self.unlist(block))


class Lfu(Lru):
    def __init__(self, capacity, requests):
        super().__init__(capacity, requests)
        self.uses = {}

    def insert(self, block):
        super().insert(block)
        self.uses[block] = 1

    def hit(self, block):
        super().hit(block)
        self.uses[block] += 1

    def worth(self, block):
        return self.uses[block]


class Belady(Reference):
    def __init__(self, capacity, requests):
        super().__init__(capacity, requests)
        self.users = {}
        for request, blocks in enumerate(requests):
            for block in blocks:
                self.users.setdefault(block, []).append(request)

    def worth(self, block):
        next_user = next((user for user in self.users[block] if user > self.request), math.inf)
        return -next_user, -len(block)


class Arc(Reference):
    """In the paper's names. All ghost hits of a request move `p` before its first eviction."""

    def __init__(self, capacity, requests):
        super().__init__(capacity, requests)
        self.t1, self.t2 = self.queues
        self.b1, self.b2, self.returning = [], [], set()
        self.p, self.last_miss_in_b2 = 0, False

    def miss(self, block):
        self.last_miss_in_b2 = block in self.b2
        for ghosts, others, sign in ((self.b1, self.b2, 1), (self.b2, self.b1, -1)):
            if block in ghosts:
                moved = self.p + sign * max(len(others) / len(ghosts), 1)
                self.p = min(max(moved, 0), self.capacity)
                ghosts.remove(block)
                self.returning.add(block)

    def hit(self, block):
        self.t2.append(self.unlist(block))

    def insert(self, block):
        if block in self.returning:
            self.returning.remove(block)
            self.t2.append(block)
            return
        self.t1.append(block)
        while self.b1 and len(self.t1 + self.b1) > self.capacity:
            del self.b1[0]
        while self.b2 and len(self.t1 + self.t2 + self.b1 + self.b2) > 2 * self.capacity:
            del self.b2[0]

    def evict(self):
        from_t1 = len(self.t1) > self.p or (len(self.t1) == self.p and self.last_miss_in_b2)
        victim = self.unpinned(self.t1 + self.t2 if from_t1 else self.t2 + self.t1)[0]
        (self.b1 if victim in self.t1 else self.b2).append(victim)
        return self.unlist(victim)


class S3Fifo(Reference):
    def __init__(self, capacity, requests, small=0.1, ghost=0.9, promote_at=2):
        super().__init__(capacity, requests)
        self.small, self.main = self.queues
        self.ghosts, self.returning, self.hits = [], set(), {}
        self.main_room, self.ghost_room = capacity - int(capacity * small), int(capacity * ghost)
        self.promote_at = promote_at

    def miss(self, block):
        if block in self.ghosts:
            self.ghosts.remove(block)
            self.returning.add(block)

    def hit(self, block):
        self.hits[block] = min(self.hits[block] + 1, 3)

    def insert(self, block):
        (self.main if block in self.returning else self.small).append(block)
        self.returning.discard(block)
        self.hits[block] = 0

    def evict(self):
        while True:
            main_first = len(self.main) > self.main_room
            block = self.unpinned(self.main + self.small if main_first else self.small + self.main)[
                0
            ]
            on_probation = block in self.small
            self.unlist(block)
            if self.hits[block] < (self.promote_at if on_probation else 1):
                break
            self.hits[block] = 0 if on_probation else self.hits[block] - 1
            self.main.append(block)
        if on_probation:
            self.ghosts.append(block)
            if len(self.ghosts) > self.ghost_room:
                del self.ghosts[0]
        return block


# Keyed by the policy as a user types it. Each takes a capacity and the blocks of every request.
REFERENCES = {
    "lru": Lru,
    "fifo": Fifo,
    "lfu": Lfu,
    "arc": Arc,
    "belady": Belady,
    "s3fifo": S3Fifo,
    "s3fifo:small=0.4:ghost=2:promote_at=1": lambda *cache: S3Fifo(*cache, 0.4, 2, 1),
}
