"""Put vLLM's engine core through preemptions, aborts and a cache reset, and report its blocks.

python -m burst MODEL FLAGS...
"""

import json
import random
import sys

from virtual_clock import is_busy, start_core, step, submit


def burst(core, clock, rng, requests, name):
    prompts, sent, preemptions = [[]], [], set()
    for number in range(requests):
        earlier = rng.choice(prompts[-20:])[: rng.randrange(4000)]
        prompts.append(earlier + rng.choices(range(16, 40_000), k=rng.randrange(1, 1500)))
        sent.append(f"{name}{number}")
        submit(core, sent[-1], prompts[-1], rng.randrange(1, 120), clock.now_s)
    steps = 0
    while is_busy(core):
        step(core, clock)
        steps += 1
        preemptions |= {r.request_id for r in core.scheduler.waiting if r.num_preemptions}
        if steps % 25 == 0:
            core.abort_requests([rng.choice([*core.scheduler.requests] or sent)])
    return len(preemptions)


def held_back(evictor):
    """The idle slots that the tree doesn't lead to, which only the last resort would free."""
    idle = evictor.idle

    class Counting(dict):
        def popitem(self):
            held.append(super().popitem())
            return held[-1]

    held, evictor.idle = [], Counting(idle)
    evictor.take(len(idle) + len(evictor.condemned))
    return len(held)


def main():
    core, clock = start_core(sys.argv[1:])
    rng, scheduler = random.Random(0), core.scheduler
    preempted = burst(core, clock, rng, 150, "a")
    was_reset = core.reset_prefix_cache(reset_connector=True)
    preempted += burst(core, clock, rng, 150, "b")
    pool = scheduler.kv_cache_manager.block_pool
    free = pool.free_block_queue.get_all_free_blocks()
    dram = scheduler.connector.connector_scheduler.manager._policy
    report = {
        "preempted": preempted,
        "was_reset": was_reset,
        "blocks": pool.num_gpu_blocks - 1,
        "free": [pool.get_num_free_blocks(), len(free), len({block.block_id for block in free})],
        "in_use": sum(block.ref_cnt > 0 for block in pool.blocks if not block.is_null),
        "chunks": [len(dram._chunks), len(dram._evictor.idle) + len(dram._evictor.condemned)],
        "waiting": [len(e._forecaster.waiting) for e in (scheduler._evictor, dram._evictor)],
        "held_back": [held_back(scheduler._evictor), held_back(dram._evictor)],
    }
    print(json.dumps(report))


main()
