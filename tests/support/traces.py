"""Small traces, written out or drawn from a seed."""

import random

import numpy as np

from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.trace import Origin


def trace_of(
    prompts, *, times_s=None, block_tokens=16, extra_tokens=0, output_tokens=0, conversations=None
):
    """Build a Trace from lists of block ids, a second apart unless `times_s` says otherwise.

    `extra_tokens` (a partial block) and `output_tokens` are one number, or one for each prompt.
    """
    count = len(prompts)
    columns = (
        range(count) if times_s is None else times_s,
        np.broadcast_to(extra_tokens, count).tolist(),
        np.broadcast_to(output_tokens, count).tolist(),
        conversations or [None] * count,
    )
    builder = TraceBuilder()
    for prompt, time_s, extra, output, conversation in zip(prompts, *columns, strict=True):
        request = Request(
            arrival_ns=round(time_s * 1e9),
            input_tokens=len(prompt) * block_tokens + extra,
            output_tokens=output,
            block_tokens=block_tokens,
            packed_ids=np.array(prompt, np.uint64).tobytes(),
            conversation=conversation,
        )
        builder.add(request)
    return builder.finish(Origin())


def letters(text):
    """`"ABA"` is three prompts of one block. With spaces, each word is a prompt: `"AB AC"`."""
    return [[ord(letter) for letter in word] for word in (text.split() if " " in text else text)]


def branching_prompts(seed, requests=60):
    """Draw prompts that repeat, extend, cut and leave earlier ones. A few have no full block.

    The first always has a block, and ids recur under different parents.
    """
    rng = random.Random(seed)
    most_added = rng.choice([1, 3, 6, 20])

    def added():
        return [rng.randrange(50) for _ in range(rng.randint(1, most_added))]

    prompts = [added()]
    while len(prompts) < requests:
        earlier = rng.choice(prompts[-rng.choice([3, 10, requests]) :])
        cut = earlier[: rng.randint(0, len(earlier))]
        choices = [earlier, earlier + added(), cut, cut + added(), added()]
        prompts += rng.choices(choices, weights=[4, 2, 1, 2, 2])
    return prompts


def capacities_for(prompts):
    """Return sizes from one block, through those near the longest prompt, to nearly everything."""
    longest = max(map(len, prompts))
    distinct = len({block for prompt in prompts for block in blocks_of(prompt)})
    sizes = {1, longest // 2, longest, longest + 2, distinct // 3, 2 * distinct // 3}
    return sorted(sizes - {0})


def blocks_of(prompt):
    """Name each block by the whole prefix that it ends, so its length is its depth from 1."""
    return [tuple(prompt[: depth + 1]) for depth in range(len(prompt))]
