import random

import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.analysis.reuses import find_reuses
from kvtune.analysis.working_set import working_set_blocks
from kvtune.errors import InputError
from tests.support.shared_data import golden_rows, shared_trace
from tests.support.traces import blocks_of, branching_prompts, letters, trace_of


def test_every_golden_row(shared):
    for row in golden_rows(shared, "working_set"):
        accounting = Accounting(shared_trace(shared, row["trace"]))
        (found,) = analyze(accounting, windows_s=[float(row["window_s"])]).working_set
        assert f"{found.mean_blocks:.2f}" == row["mean_blocks"], row
        assert found.peak_blocks == int(row["peak_blocks"]), row
        assert max(sample.peak_blocks for sample in found.over_time) == found.peak_blocks


@pytest.mark.parametrize("seed", range(10))
def test_against_sets_with_ties_and_requests_on_the_edge(seed):
    prompts = branching_prompts(seed)
    tenths = sorted(random.Random(seed).choices(range(40), k=len(prompts)))
    trace = trace_of(prompts, times_s=[tenth / 10 for tenth in tenths])
    for window in (1, 3, 7, 100):
        expected = []
        for request, now in enumerate(tenths):
            recent = [
                prompts[other] for other in range(request + 1) if tenths[other] > now - window
            ]
            expected.append(len(set().union(*map(blocks_of, recent))))
        assert working_set_blocks(trace, find_reuses(trace), window / 10).tolist() == expected


def test_a_window_is_open_at_its_start():
    trace = trace_of(letters("AB AC X"), times_s=[0, 5, 10])
    (found,) = analyze(Accounting(trace), windows_s=[10]).working_set
    assert (found.mean_blocks, found.peak_blocks) == (pytest.approx((2 + 3 + 3) / 3), 3)


def test_an_empty_window_is_refused():
    with pytest.raises(InputError, match="--window"):
        analyze(Accounting(trace_of(letters("A"))), windows_s=[0])
