"""Heap and Queues against a dict and lists. Called from Python, their methods run as Python."""

import random

import pytest

from kvtune.policies.core.heap import Heap
from kvtune.policies.core.queues import Queues


@pytest.mark.parametrize("seed", range(3))
def test_a_heap_yields_the_lowest_key_then_the_lowest_tie(seed):
    rng, heap, model = random.Random(seed), Heap.of(24), {}
    for tie in rng.sample(range(-100, 100), 200):
        item, key = rng.randrange(24), rng.randrange(-2, 3) / 2
        if item in model and rng.random() < 0.4:
            heap.withdraw(item)
            del model[item]
        else:
            (heap.update if item in model else heap.insert)(item, key, tie)
            model[item] = (key, tie)
        assert heap.lowest() == min(model, key=model.get, default=-1)
    for item in sorted(model, key=model.get):
        assert (heap.lowest(), heap.key_of(item)) == (item, model[item][0])
        heap.withdraw(item)
    assert heap.lowest() < 0


def walk(queues, item, direction):
    items = []
    while item >= 0:
        items.append(item)
        item = queues.links[item][direction]
    return items


@pytest.mark.parametrize("seed", range(3))
def test_queues_keep_their_order_in_both_directions(seed):
    rng, queues, model = random.Random(seed), Queues.of(10, queues=3), [[], [], []]
    for _ in range(150):
        item, target = rng.randrange(10), rng.randrange(3)
        source = next((queue for queue in range(3) if item in model[queue]), None)
        if source is not None:
            assert queues.queue_of(item) == source
            model[source].remove(item)
            if rng.random() < 0.5:
                queues.unlink(item)
            else:
                queues.move(target, item)
                model[target].append(item)
        elif model[target] and rng.random() < 0.5:
            place = rng.randrange(len(model[target]))
            queues.insert_before(target, item, model[target][place])
            model[target].insert(place, item)
        else:
            queues.push(target, item)
            model[target].append(item)
        for queue, items in enumerate(model):
            assert walk(queues, queues.oldest(queue), "newer") == items
            assert walk(queues, queues.newest(queue), "older") == items[::-1]
            assert queues.lengths[queue] == len(items)
