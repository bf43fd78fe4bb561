"""Where SGLang can run kvtune's plug-in, and the flags that start it."""

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.plugins.sglang.checks import LEAST_PAGE_TOKENS, PAGE_TOKENS
from kvtune.plugins.sglang.entry_point import BACKEND

POLICY = "sglang-forecast"
ARGS = ["--radix-cache-backend", BACKEND]
NOTE = "Install kvtune beside SGLang, which finds the plug-in there."


def is_in(plan: Plan) -> bool:
    return plan.tiers[0].policy.info.name == POLICY


def page_tokens(engine: Engine) -> int:
    """The page that is simulated, unless the trace's blocks are coarser than the usual one."""
    return engine.asked_page_tokens or min(engine.block_tokens, PAGE_TOKENS)


def refusal(engine: Engine, plan: Plan) -> str | None:
    page = page_tokens(engine)
    limits = {
        "is for HBM alone, with no tier below it": len(plan.tiers) > 1,
        "can't cache windowed or recurrent layers": engine.replica.model.is_hybrid,
        "doesn't work with --dcp": engine.replica.dcp > 1,
        "doesn't work with --prefill-replicas": engine.only_prefills,
        f"needs pages of a power of two, {LEAST_PAGE_TOKENS} tokens or more, and these would hold "
        f"{page}. Add --block-size {PAGE_TOKENS}": page < LEAST_PAGE_TOKENS or page.bit_count() > 1,
    }
    return next((f"{POLICY} {limit}." for limit, applies in limits.items() if applies), None)
