"""vLLM's offloading tier, one block at a time in plain dictionaries. Oldest keys come first."""

from itertools import takewhile


def refresh(order, key, value=None):
    order.pop(key, None)
    order[key] = value


class Tracker:
    def __init__(self, threshold, entries):
        self.threshold, self.entries, self.counts = threshold, entries, {}

    def passing(self, offered):
        if self.threshold < 2:
            return offered
        unknown = [key for key in offered if key not in self.counts]
        for key in offered:
            if key in self.counts:
                refresh(self.counts, key, self.counts[key] + 1)
        for key in unknown:
            if len(self.counts) == self.entries:
                if next(iter(self.counts)) in offered:
                    break
                del self.counts[next(iter(self.counts))]
            self.counts[key] = 1
        return [key for key in offered if self.counts.get(key, 0) >= self.threshold]


class Lru:
    def __init__(self, capacity):
        self.capacity, self.order = capacity, {}

    def holds(self, key):
        return key in self.order

    def serve(self, loaded, offered, new):
        for key in reversed(loaded + offered):
            if key in self.order or key in new:
                refresh(self.order, key)
        while len(self.order) > self.capacity:
            del self.order[next(iter(self.order))]


class Arc:
    def __init__(self, capacity):
        self.capacity, self.target = capacity, 0
        self.t1, self.t2, self.b1, self.b2 = {}, {}, {}, {}

    def holds(self, key):
        return key in self.t1 or key in self.t2

    def serve(self, loaded, offered, new):
        for key in reversed(new):
            for own, other, sign in ((self.b1, self.b2, 1), (self.b2, self.b1, -1)):
                if key in own:
                    step = sign * max(1, len(other) / len(own))
                    self.target = min(max(self.target + step, 0), self.capacity)
                    refresh(own, key)
        self.evict(len(self.t1) + len(self.t2) + len(new) - self.capacity, loaded, offered)
        for key in reversed(loaded + offered):
            if key in new:
                self.t1[key] = None
                self.b1.pop(key, None)
                self.b2.pop(key, None)
            elif self.holds(key):
                self.t1.pop(key, None)
                refresh(self.t2, key)

    def evict(self, count, loaded, offered):
        running, draining = [key for key in loaded if key in self.t1], False
        for _ in range(count):
            recent, frequent = ([k for k in t if k not in offered] for t in (self.t1, self.t2))
            if recent and (len(self.t1) >= int(self.target) or not frequent):
                draining = bool(running) and (draining or recent[0] in running)
                victim = running.pop() if draining else recent[0]
                self.b1[victim] = self.t1.pop(victim)
            else:
                self.b2[frequent[0]] = self.t2.pop(frequent[0])
        for ghosts in (self.b1, self.b2):
            while len(ghosts) > self.capacity:
                del ghosts[next(iter(ghosts))]


def offload_hits(prompts, cache, tracker):
    """Return each request's hit blocks. Every prompt must fit the cache."""
    found = []
    for keys in prompts:
        loaded = list(takewhile(cache.holds, keys))
        offered = keys[len(loaded) :]
        new = [key for key in tracker.passing(offered) if not cache.holds(key)]
        cache.serve(loaded, offered, new)
        found.append(len(loaded))
    return found
