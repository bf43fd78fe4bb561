"""The prompts and rates of llm-d's post "KV-Cache Wins You Can See", as one unbroken load."""

from collections.abc import Iterator

from kvtune.traces.synth.draws import Uniforms, exponential
from kvtune.traces.synth.prompts import EMPTY, Prompt, PromptTree

GROUPS, PROMPTS_PER_GROUP = 150, 5
PREFIX_TOKENS, QUESTION_TOKENS = 6000, 1200
# llm-d's best throughput over its rate of sending. Its own answers had 1,000 tokens, but it let
# each stage drain, which a trace of fixed times can't do.
OUTPUT_TOKENS = 245
STAGES = (  # requests a second, and seconds; the first is the warm-up
    *((15, 50), (3, 20), (10, 20), (15, 20), (20, 38), (22, 34), (25, 30), (30, 25), (35, 21)),
    *((40, 38), (43, 36), (46, 33), (49, 30), (52, 29), (55, 27), (57, 26), (60, 25)),
)


def prompt_pool(prompts: PromptTree) -> list[Prompt]:
    """Group by group."""
    prefixes = [prompts.fork(EMPTY, PREFIX_TOKENS) for _ in range(GROUPS)]
    return [prompts.fork(p, QUESTION_TOKENS) for p in prefixes for _ in range(PROMPTS_PER_GROUP)]


def llm_d_requests(prompts: PromptTree, uniforms: Uniforms) -> Iterator[tuple[int, ...]]:
    """Yield Poisson arrivals that each pick a prompt at random. A group is a conversation."""
    pool = prompt_pool(prompts)
    turns, conversation_of = [0] * GROUPS, dict[int, int]()
    time_s = stage_end_s = 0.0
    for requests_per_s, duration_s in STAGES:
        if stage_end_s:
            time_s = stage_end_s + exponential(uniforms, 1 / requests_per_s)
        stage_end_s += duration_s
        while time_s < stage_end_s:
            drawn = int(next(uniforms) * len(pool))
            group = conversation_of.setdefault(drawn // PROMPTS_PER_GROUP, len(conversation_of))
            yield round(1000 * time_s), group, turns[group], *pool[drawn], OUTPUT_TOKENS
            turns[group] += 1
            time_s += exponential(uniforms, 1 / requests_per_s)
