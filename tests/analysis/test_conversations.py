import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.analysis.conversations import find_conversations
from kvtune.analysis.reuses import find_reuses
from kvtune.records.analysis import Spread
from tests.support.traces import branching_prompts, letters, trace_of


def conversations_of(prompts, **columns):
    trace = trace_of(prompts, **columns)
    return find_conversations(trace, find_reuses(trace))


@pytest.mark.parametrize(
    ("text", "conversation", "turn"),
    [
        pytest.param("AB ABC ABCD", [0, 0, 0], [0, 1, 2], id="growing"),
        pytest.param("AB XY ABC XYZ", [0, 1, 0, 1], [0, 0, 1, 1], id="interleaved"),
        pytest.param("ABC ABXY", [0, 0], [0, 1], id="last block rewritten"),
        pytest.param("ABCD ABC", [0, 1], [0, 0], id="shorter"),
        pytest.param("SAB SCD SEF", [0, 1, 2], [0, 0, 0], id="system prompt"),
        pytest.param("SAB SCD SABX SCDY", [0, 1, 0, 1], [0, 0, 1, 1], id="turns below it"),
        pytest.param("SAB SC SD SE", [0, 1, 2, 3], [0, 0, 0, 0], id="short questions below it"),
    ],
)
def test_turns_are_inferred_from_the_tree(text, conversation, turn):
    found = conversations_of(letters(text))
    assert found.inferred
    assert (found.conversation.tolist(), found.turn.tolist()) == (conversation, turn)


def test_requests_without_a_block_stand_alone():
    assert conversations_of([[1], [], [], [1, 2]]).previous.tolist() == [-1, -1, -1, 0]


def test_the_file_overrules_the_tree():
    found = conversations_of(letters("AB ABC X Y Z"), conversations=["a", "b", None, "a", None])
    assert not found.inferred
    assert found.previous.tolist() == [-1, -1, -1, 0, -1]


@pytest.mark.parametrize("seed", range(10))
def test_inference_does_not_see_the_future(seed):
    prompts = branching_prompts(seed)
    whole = conversations_of(prompts).previous.tolist()
    for kept in (10, 25, 40):
        assert conversations_of(prompts[:kept]).previous.tolist() == whole[:kept]


def test_pacing_and_footprint():
    # One conversation of three turns and six blocks, and a lone request of two.
    trace = trace_of(letters("AB XY ABCD ABCDEF"), times_s=[0, 1, 10, 40])
    stats = analyze(Accounting(trace)).conversations
    assert (stats.count, stats.single_turn_ratio) == (2, 0.5)
    assert stats.turns == Spread(mean=2, p50=1, p90=3, p99=3, max=3)
    assert stats.turn_gap_s == Spread(mean=20, p50=10, p90=30, p99=30, max=30)
    assert stats.footprint_blocks == Spread(mean=4, p50=2, p90=6, p99=6, max=6)
    assert stats.top_tenth_footprint_ratio == 6 / 8
