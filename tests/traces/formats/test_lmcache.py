import pytest

from kvtune.errors import InputError
from tests.traces.formats.id_samples import lookup
from tests.traces.samples import prompts, warnings


def test_a_log_says_what_it_lacks_and_keeps_models_apart(load):
    trace = load([lookup("a", [1, 2]), lookup("b", [1]), lookup("c", [1], model_name="other")])
    assert prompts(trace) == [[0, 1], [0], [2]]
    assert trace.input_tokens.tolist() == [521, 265, 265]
    assert not trace.output_tokens.any()
    assert list(warnings(trace)) == [
        "missing_output_lengths",
        "salts_unlogged",
        "short_prompts_unlogged",
    ]


def test_only_the_first_lookup_of_a_request_counts(load):
    waiting, preempted = lookup("a", [1, 2], 1), lookup("a", [1, 2, 3], 30)
    trace = load([lookup("a", [1, 2]), waiting, lookup("b", [1], 2), preempted])
    assert (prompts(trace), trace.arrival_s.tolist()) == ([[0, 1], [0]], [0, 2])
    assert "2 in all" in warnings(trace)["repeated_lookups"]


@pytest.mark.parametrize(("ids", "time_s"), [([1, 3], 1), ([1], 1), ([1, 2], 4000)])
def test_an_id_that_a_client_uses_again_is_a_new_request(load, ids, time_s):
    trace = load([lookup("a", [1, 2]), lookup("a", ids, time_s)])
    assert len(trace) == 2
    assert "reused_request_ids" in warnings(trace)


def test_hashes_must_fit_the_length(load):
    with pytest.raises(InputError, match=r"line 1: .*likely block size is 512"):
        load([lookup("a", [1, 2], seq_len=1024)])
