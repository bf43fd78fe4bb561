"""Prefill and decode replicas, by hand: a token takes 1 ms to compute and 0.5 ms to send."""

from dataclasses import replace

import pytest

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.sim.fleet import run_fleet
from tests.support.advice import plain_cost
from tests.support.serving import ROUND_COST, deployment, in_ms, served_roundly
from tests.support.traces import trace_of


def split(prompts, times_ms, *tiers, decoders=1, **options):
    options |= {"decoders": decoders, "router": "round-robin"}
    return served_roundly(prompts, times_ms, *tiers, **options)


def decoder(pages):
    return deployment(("lru", pages), page_tokens=100, cost=ROUND_COST)


@pytest.mark.parametrize("output_tokens", [1, 5])
def test_the_first_token_comes_after_the_transfer(output_tokens):
    # The decode replica runs the prompt's last token again.
    run = split("AB", [0], output_tokens=output_tokens)
    assert in_ms(run.ttft_s) == [210 + 105 + 1]
    assert in_ms(run.e2e_s) == [210 + 105 + output_tokens]
    assert run.counts["scheduled_tokens"] == 210 + output_tokens
    assert (run.token_hit_ratio, run.requests.recomputed_tokens[0]) == (0, 0)


@pytest.mark.parametrize(
    ("replicas", "decoders", "ttft_ms"),
    [
        (2, 2, [316, 316]),
        (2, 1, [316, 316 + 105]),  # they share the receiver's link
        (1, 2, [526, 526 + 105]),  # one step of 420 ms, and then they share the sender's
    ],
)
def test_a_link_carries_one_transfer_at_a_time(replicas, decoders, ttft_ms):
    assert in_ms(split("AB CD", [0, 0], replicas=replicas, decoders=decoders).ttft_s) == ttft_ms


def test_neither_a_prefill_nor_a_transfer_delays_decoding():
    # The first answer runs from 165 to 1,165 ms, and shares one step with the second.
    run = split("A BCD", [0, 200], output_tokens=[1000, 1])
    assert in_ms(run.requests.last_token_s)[0] == 1165 + 1


def test_what_the_receiver_has_cached_is_not_sent():
    # The second prefill replica has nothing, so it computes all 310 tokens, but sends 110.
    run = split("AB ABC", [0, 1000], replicas=2)
    assert run.requests.hit_tokens.tolist() == [0, 0]
    assert in_ms(run.ttft_s)[1] == 310 + 55 + 1


def test_a_hit_on_the_prefill_side_is_still_sent():
    # DEF takes all four pages of the decode replica. 110 tokens are computed, and 310 sent.
    run = served_roundly("AB DEF ABC", [0, 1000, 2000], decode=decoder(4))
    assert run.requests.hit_tokens.tolist() == [0, 0, 200]
    assert in_ms(run.ttft_s)[2] == 110 + 155 + 1


def test_output_takes_room_only_on_the_decode_side():
    # A prompt takes 2 pages, and with its answer 7 or 11.
    outputs = {"output_tokens": [500, 1, 1000]}
    run = served_roundly("A A A", [0, 1000, 2000], ("lru", 2), decode=decoder(10), **outputs)
    assert run.was_served.tolist() == [True, True, False]
    assert run.requests.hit_tokens[1] == 100


def test_a_transfer_waits_for_room_on_the_decode_side():
    # AB holds 3 of 5 pages until 315 + 80 ms. CD is ready at 210 ms.
    fleet = {"replicas": 2, "router": "round-robin", "decode": decoder(5)}
    run = served_roundly("AB CD", [0, 0], output_tokens=80, **fleet)
    assert in_ms(run.ttft_s) == [316, 395 + 105 + 1]
    assert in_ms(run.queued_s) == [0, 395 - 210]


def test_a_request_goes_to_the_decode_replica_with_the_fewest_pages():
    # ABCD stays on the first, so the next two share the second, which then has E.
    run = split("ABCD E E", [0, 1000, 2000], decoders=2, output_tokens=[3000, 1, 1])
    assert in_ms(run.requests.transfer_s) == [205, 55, 5]


def test_a_request_that_is_preempted_in_transfer_still_waits_for_it():
    # B reaches the decode replica at 230.5 ms, and is sent from 232 to 287 ms. At 256 ms, A's last
    # step needs a third page of four. It takes the one for B's last 10 tokens.
    run = served_roundly("A B", [0, 120.5], decode=decoder(4), output_tokens=[92, 1])
    assert run.counts["preemptions"] == 1
    assert in_ms(run.requests.first_token_s)[1] == 287 + 10
    assert run.requests.recomputed_tokens.tolist() == [0, 9]


def transfer_s(model, prompt_tokens, tp, decode_tp):
    cost = plain_cost(Replica(load_model(model), load_gpu("h200"), tp=tp), transfer_bytes_per_s=1e9)
    trace = trace_of([range(prompt_tokens // 16)], output_tokens=2)
    spec = FleetSpec(cost=cost, servers=2, prefill_servers=1)
    fleet = replace(spec, decode_sharding={"tp": decode_tp}).deploy(trace).deployment
    assert fleet.gpus == tp + decode_tp
    return run_fleet(trace, fleet).requests.transfer_s[0]


@pytest.mark.parametrize(("tp", "decode_tp", "cards"), [(1, 4, 1), (4, 2, 2), (4, 4, 4)])
def test_the_side_with_fewer_gpus_sets_the_rate(tp, decode_tp, cards):
    assert transfer_s("llama-3.1-8b", 8000, tp, decode_tp) == pytest.approx(1.048576 / cards)


def test_a_windowed_layer_sends_only_its_window():
    # 18 full layers and 18 with a window of 128, each with 8 heads of 64: 2,048 B a token.
    assert transfer_s("gpt-oss-120b", 8000, 1, 1) == pytest.approx(18 * 2048 * (8000 + 128) / 1e9)
