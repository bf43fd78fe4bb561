import json

import pytest


@pytest.fixture
def turns(tmp_path):
    """Four turns, ten seconds apart. Each adds an answer of 9 tokens and a question of 7."""
    rows = (
        {
            "timestamp": 10_000 * turn,
            "input_length": 16 * (turn + 1),
            "output_length": 9,
            "hash_ids": list(range(4 * (turn + 1))),
            "block_size": 4,
        }
        for turn in range(4)
    )
    path = tmp_path / "turns.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_a_shaped_store_is_shaped_again(kvtune, turns, tmp_path):
    store = tmp_path / "turns.parquet"
    assert kvtune("ingest", turns, "--from 10s --count-generated --rate 2 -o", store).code == 0
    report = kvtune("analyze", store, "--until 6s --reblock 8 --sample 1 --json").document
    # The second and third turns are left. The third hits 32 tokens of prompt and 8 of output.
    assert report["unlimited"]["hit_tokens"] == 40
    assert report["unlimited"]["token_hit_ratio"] == 40 / (32 + 48)
    trace = report["trace"]
    assert (trace["duration_s"], trace["block_accesses"], trace["unique_blocks"]) == (5, 10, 7)
    assert report["settings"]["block_tokens"] == 8
    assert report["settings"]["shaping"] == [
        {"from_s": 10},
        {"generated_tokens": "reused"},
        {"rate_factor": 2},
        {"until_s": 6},
        {"sample_ratio": 1, "sample_seed": 0, "sample_token_ratio": 1},
        {"reblock_from_tokens": 4, "reblock_tokens": 8},
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--from 10", "--from: '10' is not a duration"),
        ("--from 2m --until 60s", "leaves no time after 2m"),
        ("--until 0", "leaves no time after the start"),
        ("--sample 10", "For 10%, write 0.1"),
        ("--sample nan", "--sample is nan"),
        ("--sample-seed 1", "Add --sample"),
        ("--rate 0", "--rate is 0"),
        ("--rate inf", "--rate is inf"),
        ("--reblock -4", "--reblock is -4"),
    ],
)
def test_bad_options_are_refused_before_the_trace_is_read(kvtune, options, message):
    finished = kvtune("analyze absent.jsonl", options)
    assert finished.code == 2
    assert message in finished.err


@pytest.mark.parametrize("kind", ["model", "tenant"])
def test_a_filter_needs_its_column(kvtune, turns, kind):
    assert f"names no {kind}s" in kvtune("analyze", turns, f"--only-{kind} x").err
