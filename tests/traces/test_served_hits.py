"""The hits that a log says were served."""

import numpy as np
import pytest

from kvtune.traces.load import load_trace
from kvtune.traces.shaping import at_rate, reblock, select, with_users
from kvtune.traces.shaping.mixing import mixed
from kvtune.traces.store import write_store
from kvtune.traces.trace import UNKNOWN
from tests.traces.formats.id_samples import event


@pytest.fixture
def trace(load):
    late, early = event("c", [1, 2], 3, cached_tokens=16), event("a", [1], 1, cached_tokens=0)
    return load([late, early, event("b", [1, 3], 2)])


def test_they_follow_their_requests_into_a_store_and_a_selection(trace, tmp_path):
    write_store(trace, tmp_path / "t.parquet")
    for same in (trace, load_trace([tmp_path / "t.parquet"]), reblock(trace, 8)):
        assert same.served_hit_tokens.tolist() == [0, UNKNOWN, 16]
    assert select(trace, np.array([False, True, True])).served_hit_tokens.tolist() == [UNKNOWN, 16]
    assert select(trace, np.array([False, True, False])).served_hit_tokens is None


def test_a_load_that_no_server_saw_has_none(trace):
    for other in (at_rate(trace, 2), with_users(trace, np.arange(3), 2), mixed([trace, trace])):
        assert other.served_hit_tokens is None


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 32}}, [32]),
        ({"input_tokens_details": {"cached_tokens": 0}}, [0]),
        ({"cache_read_input_tokens": 16}, [16]),
        ({"prompt_tokens_details": {"cached_tokens": 99}}, [40]),
        ({"prompt_tokens_details": None}, None),
    ],
)
def test_usage_gives_them(load, usage, expected):
    row = {"timestamp": 0, "prompt": list(range(40)), "usage": {"completion_tokens": 1, **usage}}
    np.testing.assert_equal(load([row]).served_hit_tokens, expected)


def test_text_that_is_counted_anew_keeps_the_share_that_was_served(load):
    usage = {"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": 50}}
    trace = load([{"timestamp": 0, "prompt": "word" * 100, "usage": usage}])
    assert (trace.input_tokens.tolist(), trace.served_hit_tokens.tolist()) == ([100], [25])
