"""Overlapping requests, two KV groups, failed writes, leases and resets, in a drawn order.

Run as a module by a Python that has vLLM, it puts the plug-in through the real manager.
"""

import random
from collections import Counter

from benchmarks.plugin_driver import key_of

CAPACITY = 40


def storm(manager, new_request, trigger, seed, steps=4000):
    """Check every eviction against a record of what is cached, and count what happened."""
    rng, policy = random.Random(seed), manager._policy
    prompts, cached, running, seen = [[]], set(), [], Counter()

    def store(keys, request):
        chunks = {key: policy.get(key) for key in cached}
        free = {key for key in cached - set(keys) if chunks[key].ref_cnt == 0}
        assert policy.evict(len(free) + 1, set(keys)) is None
        stored = manager.prepare_store(keys, request, trigger=trigger)
        gone = set(stored.evicted_keys)
        assert gone <= free
        if any(chunks[key].lease_cnt for key in gone):
            assert all(chunks[key].lease_cnt for key in free - gone)
            seen["evicted a leased chunk"] += 1
        cached.difference_update(gone)
        cached.update(stored.keys_to_store)
        assert all(policy.get(key) is None for key in gone)
        assert all(policy.get(key) is not None for key in cached)
        seen["evicted"] += bool(gone)
        return stored.keys_to_store

    def life(number):
        earlier = rng.choice(prompts[-12:])
        added = [100 * number + block for block in range(rng.randint(0, 5))]
        prompts.append(prompt := earlier[: rng.randint(len(earlier) // 2, len(earlier))] + added)
        request = new_request(str(number), 16 * len(prompt) + 3, rng.randrange(99))
        keys = [key_of(block, group) for block in prompt for group in range(2)]
        for index, key in enumerate(keys):
            request.set_offload_key_position(key, 16 * (index // 2 + 1))
        manager.on_new_request(request)
        start = end = 2 * rng.randint(0, len(prompt))
        while end < len(keys) and manager.lookup(keys[end], request).name == "HIT":
            end += 1
        if end > start:
            manager.prepare_load(keys[start:end], request)
            seen["loaded"] += 1
            yield
            manager.complete_load(keys[start:end], request)
        offered = keys[end:] if end > start else keys
        middle = rng.randint(0, len(offered))
        for batch, is_last in ((offered[:middle], False), (offered[middle:], True)):
            written = store(batch, request)
            if is_last:
                manager.on_request_finished(request)  # a write may outlast its request
            yield
            success = rng.random() < 0.9
            manager.complete_store(written, request, trigger=trigger, success=success)
            cached.difference_update([] if success else written)
            seen["failed a write"] += bool(written) and not success

    for step in range(steps):
        if len(running) < rng.randint(1, 5):
            running.append(life(step))
        request = rng.choice(running)
        if next(request, "done"):
            running.remove(request)
        if cached and rng.random() < 0.3:
            chunk = policy.get(key := rng.choice(sorted(cached)))
            chunk.lease_cnt = 1 - chunk.lease_cnt
            policy.on_retention_changed(key, bool(chunk.lease_cnt))
        if step == steps // 2:
            manager.reset_cache()
            assert all(policy.get(key) is None for key in cached)
            cached.clear()
            running.clear()
    assert sorted(+seen) == ["evicted", "evicted a leased chunk", "failed a write", "loaded"]


if __name__ == "__main__":
    from vllm.v1.kv_offload.base import ReqContext, StoreTrigger
    from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager

    for seed in range(4):
        real = CPUOffloadingManager(CAPACITY, "ForecastPolicy", "kvtune.engines.vllm_plugin")
        storm(real, lambda name, *_: ReqContext(name), StoreTrigger.ON_COMPUTE, seed)
