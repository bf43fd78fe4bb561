"""Simulate llm-d's routing benchmark, and print the results beside the published ones.

The protocol follows the benchmark's report (docs/accuracy.md links it), the script that writes
such reports, and the load generator, inference-perf:

- Eight replicas of Qwen3-32B each have two H100s and 307,328 tokens of KV.
- There are 750 prompts, five to each prefix of 6,000 tokens, with questions of 1,200 tokens and
  answers of 1,000.
- A warm-up is followed by 16 Poisson stages, from 3 to 60 requests a second. Throughput is the mean
  over those stages, and the p90 is the mean of their p90s, weighted by answers.
- From 40 requests a second on, only 1,024 requests of a stage were answered. The report doesn't say
  so, but its summary follows from its stages with exactly that weight.
- The report's mean gap between tokens is 11 ms at the lowest rate. About half of its gaps are zero,
  as when each token is logged twice, so a token took about 22 ms.

It also prints `kvtune synth llm-d`, the same prompts and rates as one unbroken load. Its answers
have 245 tokens, which is llm-d's best throughput over its rate of sending, so the best router's
figure there is near the measured one by construction.
"""

import argparse
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from report import print_table, seconds, verdict

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import RouterName
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.traces.synth.generate import generate
from kvtune.traces.synth.llm_d import STAGES, prompt_pool
from kvtune.traces.synth.prompts import PromptTree
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s
from kvtune.units import parse_size

PAGE_TOKENS, OUTPUT_TOKENS = 64, 1000
MOST_ANSWERS_PER_STAGE = 1024  # the published means are weighted by exactly this many
STAGE_SPACING_S = 1000  # ample for a stage to drain
MOST_ERROR = 0.2


class Figures(NamedTuple):
    output_tokens_per_s: float
    ttft_p90_s: float


# Measured by llm-d, for its post "KV-Cache Wins You Can See". Each is under our nearest router.
PUBLISHED = {
    RouterName.LLM_D_PRECISE: Figures(8730, 0.54),
    RouterName.PREFIX_APPROX: Figures(6944, 31.1),
    RouterName.RANDOM: Figures(4429, 92.6),
    RouterName.LEAST_LOAD: Figures(4266, 94.9),
}


def staged_load(seed: int) -> Trace:
    """Every stage starts on an idle fleet, and goes through one shuffled list from its top."""
    rng, prompts = np.random.default_rng(seed), PromptTree()
    pool = rng.permutation(prompt_pool(prompts))
    sent: list[Int64s] = []
    arrivals_s = []
    for stage, (requests_per_s, duration_s) in enumerate(STAGES):
        count = min(requests_per_s * duration_s, MOST_ANSWERS_PER_STAGE)
        gaps_s = rng.exponential(1 / requests_per_s, count)
        arrivals_s.append(stage * STAGE_SPACING_S + np.cumsum(gaps_s) - gaps_s[0])
        sent += islice(cycle(pool), count)
    chain, input_tokens = np.transpose(sent).copy()
    tree, last_run = prompts.to_blocks(chain, input_tokens, PAGE_TOKENS)
    output_tokens = np.full(len(sent), OUTPUT_TOKENS)
    return Trace(
        tree, PAGE_TOKENS, np.concatenate(arrivals_s), last_run, input_tokens, output_tokens
    )


def served(trace: Trace, router: RouterName, seed: int) -> FleetRun:
    fleet = FleetSpec(
        cost=CostModel.for_replica(Replica(load_model("qwen3-32b"), load_gpu("h100"), tp=2)),
        sizes={"hbm": parse_size("307328tokens")},
        page_tokens=trace.block_tokens,
        servers=8,
        router=router,
        seed=seed,
    )
    return run_fleet(trace, fleet.deploy(trace).deployment)


def stage_means(run: FleetRun) -> Figures:
    """As llm-d sums up: without the warm-up, and with each stage's p90 weighted by its answers."""
    arrival_s, end_s = run.trace.arrival_s, run.requests.last_token_s
    stage = arrival_s // STAGE_SPACING_S
    if (end_s // STAGE_SPACING_S != stage).any():
        raise AssertionError("a stage began before the one ahead of it had drained")
    stages = [stage == number for number in range(1, len(STAGES))]
    rates = [OUTPUT_TOKENS * s.sum() / (end_s[s].max() - arrival_s[s].min()) for s in stages]
    p90s_s = [percentile(run.ttft_s[s], 0.9) for s in stages]
    return Figures(np.mean(rates), np.average(p90s_s, weights=np.sum(stages, axis=1)))


def lightest_stage_tpot_s(run: FleetRun) -> float:
    """Nothing queues there, so it shows the engine's speed apart from routing."""
    stage = run.trace.arrival_s // STAGE_SPACING_S
    return float(run.tpot_s[stage == STAGES.index(min(STAGES))].mean())


def totals(run: FleetRun) -> Figures:
    """As `kvtune simulate` sums up."""
    return Figures(run.trace.output_tokens.sum() / run.duration_s, percentile(run.ttft_s, 0.9))


def print_beside_published(title: str, by_seed: dict[RouterName, list[Figures]]) -> None:
    means = {router: Figures(*np.mean(each, axis=0)) for router, each in by_seed.items()}
    rows = []
    for router, published in PUBLISHED.items():
        mean, rates = means[router], [each.output_tokens_per_s for each in by_seed[router]]
        error = mean.output_tokens_per_s / published.output_tokens_per_s - 1
        rows.append(
            [
                router,
                f"{mean.output_tokens_per_s:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
                f"{published.output_tokens_per_s:,}",
                f"{error:+.0%}, {verdict(abs(error) <= MOST_ERROR)}",
                seconds(mean.ttft_p90_s),
                seconds(published.ttft_p90_s),
            ]
        )
    order = sorted(means, key=means.__getitem__, reverse=True)
    print(f"\n{title}. The published order of throughput: {verdict(order == list(PUBLISHED))}.")
    header = ["Simulated output tokens/s", "Published", f"Within {MOST_ERROR:.0%}"]
    print_table(["Router", *header, "Simulated p90 TTFT", "Published"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
    seeds = range(parser.parse_args().seeds)
    for title, load, sum_up in (
        ("llm-d's protocol", staged_load, stage_means),
        ("kvtune synth llm-d", lambda seed: generate("llm-d", seed=seed), totals),
    ):
        traces = {seed: load(seed) for seed in seeds}
        by_seed = {
            router: [sum_up(served(trace, router, seed)) for seed, trace in traces.items()]
            for router in PUBLISHED
        }
        print_beside_published(title, by_seed)
    tpot_s = lightest_stage_tpot_s(served(staged_load(0), RouterName.LLM_D_PRECISE, 0))
    print(f"\nAt 3 requests a second, llm-d-precise has a simulated TPOT of {seconds(tpot_s)}.")


if __name__ == "__main__":
    main()
