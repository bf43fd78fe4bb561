"""The choices and flags of a vLLM server's HBM, whichever connector holds the tiers below."""

import numpy as np

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Engine
from kvtune.engines.vllm.hybrid import knob_args, knob_choices
from kvtune.engines.vllm.rules import VLLM_FP8_KV
from kvtune.engines.vllm.slots.needs import slots_to_run
from kvtune.models.replica import Replica
from kvtune.plugins.core.settings import environment_for
from kvtune.policies.spec import PolicySpec
from kvtune.records.recommendation import Launch

DEFAULT_POLICY = "vllm-lru"
PLUGIN_POLICY = "vllm-forecast"
POLICIES = (DEFAULT_POLICY, PLUGIN_POLICY)
PLUGIN_MODULE = "kvtune.engines.vllm_plugin"

_CONTEXT_MARGIN = 1.1
_PLUGIN_NOTE = "Install kvtune beside vLLM, which imports the plug-in from it."


def variants(engine: Engine, plan: Plan) -> list[Plan]:
    pool_tokens = plan.tiers[0].capacity_blocks * engine.block_tokens
    choices = knob_choices(engine.hybrid, pool_tokens) if engine.hybrid else ()
    knobs = dict(plan.tiers[0].policy.knobs)
    policies = (PolicySpec.parse(name).with_knobs(knobs) for name in POLICIES)
    others = [plan.changed(0, policy=policy) for policy in policies]
    return tiers.accepted_others(engine, plan, others + tiers.with_each_knob(plan, choices))


def add_args(engine: Engine, plan: Plan, launch: Launch) -> None:
    top = plan.tiers[0]
    launch.args += _replica_args(engine.replica) + knob_args(dict(top.policy.knobs))
    if not _holds_context(engine, top):
        launch.args += ["--max-model-len", "auto"]
        launch.notes.append(
            "vLLM won't start unless HBM holds the model's whole context. --max-model-len auto "
            "shortens the context to what fits."
        )
    if top.policy.info.name != DEFAULT_POLICY:
        launch.args += ["--scheduler-cls", f"{PLUGIN_MODULE}.ForecastScheduler"]
        set_up_plugin(engine, launch)


def set_up_plugin(engine: Engine, launch: Launch) -> None:
    launch.environment |= environment_for(engine.replica.model)
    launch.notes += [_PLUGIN_NOTE] * (_PLUGIN_NOTE not in launch.notes)


def _holds_context(engine: Engine, top: TierSpec) -> bool:
    """Whether the longest request fits beside the null block, even in an overestimated pool."""
    replica, tokens = engine.replica, engine.replica.model.context_tokens
    needed_bytes = (tokens + engine.page_tokens_for(replica)) * replica.capacity_bytes_per_token
    if engine.hybrid:
        slots = int(slots_to_run(engine.hybrid, np.array([tokens]))[0]) + 1
        needed_bytes = slots * engine.hybrid.layout.groups[0].slot_bytes
    pool_bytes = tiers.rank_bytes(engine, top) * replica.tp
    return tokens > 0 and pool_bytes >= _CONTEXT_MARGIN * needed_bytes


def _replica_args(replica: Replica) -> list[str]:
    sizes = {
        "--tensor-parallel-size": replica.tp,
        "--data-parallel-size": replica.attention_dp,
        "--decode-context-parallel-size": replica.dcp,
    }
    args = flags.changed_args(sizes) + ["--enable-expert-parallel"] * (replica.ep > 1)
    if replica.memory_share:
        args += ["--gpu-memory-utilization", str(replica.memory_share)]
    return args + flags.dtype_args(
        replica,
        fp8_kv=VLLM_FP8_KV,
        fp8_weights="fp8_per_tensor",
        state_flag="--mamba-ssm-cache-dtype",
    )
