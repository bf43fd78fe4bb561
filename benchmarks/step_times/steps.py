"""A quick stand-in for the simulator, for the thousands of trials that a fit takes.

With clients that wait for their answers, which tokens go into which step hardly depends on how
long steps take. So each run's steps are listed once, and its mean times are weighted sums.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numba
import numpy as np
from runs import Run

from kvtune.models.replica import Replica
from kvtune.models.step_time import GRAPH_TOKENS
from kvtune.records.calibration import StepConstants
from kvtune.records.choices import EngineName
from kvtune.traces.tree import Floats, Int64s

_SIZE_CLASSES = 100  # of steps: each size up to 16 tokens, then eight for each factor of e


class Steps:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        alike = defaultdict(list)
        for number, run in enumerate(runs):
            alike[id(run.replica), run.engine].append(number)
        self._groups = [
            (runs[numbers[0]], np.concatenate([_classes(runs[n], n) for n in numbers]).T.copy())
            for numbers in alike.values()
        ]

    def times_s(self, constants: StepConstants) -> Floats:
        """By run: mean TTFT and mean TPOT."""
        totals = np.zeros(2 * len(self._runs))
        for run, (target, is_prefill, weight, tokens, flops, kv_bytes, kv_flops) in self._groups:
            cost = run.cost(constants)
            step_s = cost.step_s(tokens) + flops / cost.attention_flops_per_s
            step_s += cost.decode_attention_s(kv_bytes, kv_flops)
            step_s = np.maximum(step_s, is_prefill * (tokens > GRAPH_TOKENS) * cost.launch_s)
            totals += np.bincount(target.astype(np.int64), weight * step_s, len(totals))
        return totals.reshape(-1, 2) + np.array([constants.front_end_s, 0])


def _classes(run: Run, number: int) -> Floats:
    """Steps of like size are merged. A row has what it counts in, its weight and its mean work."""
    inputs, outputs = run.lengths()
    tables = _tables(run.replica, 1 << (run.input_tokens + run.output_tokens).bit_length())
    settings = run.concurrency, run.step_tokens, run.engine is EngineName.SGLANG, run.recv_interval
    sums = _closed_loop(inputs, outputs, *settings, *tables)
    is_prefill, _, metric = where = np.nonzero(sums[..., 0] > 1e-9)
    weight = sums[where][:, :1]
    return np.column_stack([2 * number + metric, is_prefill, weight, sums[where][:, 1:] / weight])


@cache
def _tables(replica: Replica, tokens: int) -> tuple[Floats, Floats]:
    depth = np.arange(tokens + 1)
    return replica.model.attention_flops(depth), replica.decode_bytes(depth)


@numba.njit(cache=True)
def _closed_loop(
    inputs: Int64s,
    outputs: Int64s,
    clients: int,
    step_tokens: int,
    prefill_first: bool,
    recv_interval: int,
    flops: Floats,
    kv_bytes: Floats,
) -> Floats:
    """A step counts in the TTFT of all who wait, and in the TPOT of all who have a first token."""
    count, sums = len(inputs), np.zeros((2, _SIZE_CLASSES, 2, 5))
    computed, sent_step = np.zeros(count, np.int64), np.full(count, -(2**30))
    running = [0][:0]
    admitted, sent = 0, min(clients, count)
    waiting, decoding, step, prefill_step = sent, 0.0, 0, 0
    while running or admitted < count:
        weights, work, is_prefill = (float(waiting), decoding), np.array([1.0, 0, 0, 0, 0]), 0
        while admitted < sent:
            polls = (recv_interval - 1) * (prefill_step < sent_step[admitted])
            if running and step <= sent_step[admitted] + polls:
                break
            running.append(admitted)
            admitted += 1
        may_decode = not prefill_first or computed[running[-1]] >= inputs[running[-1]]
        for request in running:
            start = computed[request]
            if start < inputs[request]:
                stop = min(inputs[request], start + step_tokens - int(work[1]))
                work[2] += flops[stop] - flops[start]
                is_prefill = 1
                if start < stop == inputs[request]:
                    waiting, decoding = waiting - 1, decoding + 1 / max(outputs[request] - 1, 1)
            else:
                stop = start + may_decode
                work[3] += may_decode * kv_bytes[stop]
                work[4] += flops[stop] - flops[start]
            computed[request], work[1] = stop, work[1] + stop - start
        step += 1
        prefill_step = step if is_prefill else prefill_step
        for place in range(len(running) - 1, -1, -1):
            request = running[place]
            if computed[request] == inputs[request] + outputs[request] - 1:
                decoding -= 1 / max(outputs[running.pop(place)] - 1, 1)
                if sent < count:
                    sent_step[sent], sent, waiting = step + 1, sent + 1, waiting + 1
        size = int(work[1]) if work[1] <= 16 else int(16 + 8 * np.log(work[1] / 16))
        for metric in range(2):
            for column in range(5):
                sums[is_prefill, size, metric, column] += work[column] * weights[metric] / count
    return sums
