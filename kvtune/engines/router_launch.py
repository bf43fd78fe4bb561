"""How to get each router from llm-d, Dynamo or SGLang."""

from kvtune.engines.routers import ROUTERS, RouterRules
from kvtune.records.choices import RouterName
from kvtune.records.media import Medium
from kvtune.records.recommendation import RouterLaunch

_LLM_D, DYNAMO, _SGLANG = "llm-d", "Dynamo 1.6.1", "SGLang router 0.3.2"
_SGLANG_POLICIES = {
    RouterName.RANDOM: ["random"],
    RouterName.ROUND_ROBIN: ["round_robin"],
    RouterName.STICKY: ["manual", "--assignment-mode", "min_load"],
    RouterName.SGLANG: ["cache_aware"],
}
_DYNAMO_MODES = {
    RouterName.LEAST_LOAD: "least-loaded",
    RouterName.DYNAMO: "kv",
    RouterName.DYNAMO_TUNED: "kv",
}
_LLM_D_CONFIGS = (RouterName.PREFIX_APPROX, RouterName.LLM_D, RouterName.LLM_D_PRECISE)


def router_launch(name: RouterName, page_tokens: int, is_split: bool) -> RouterLaunch | None:
    """None for a router that no product has."""
    if name in _SGLANG_POLICIES:
        return _sglang(name, is_split)
    if name in _DYNAMO_MODES:
        return _dynamo(name)
    return _llm_d(name, page_tokens, is_split) if name in _LLM_D_CONFIGS else None


def _sglang(name: RouterName, is_split: bool) -> RouterLaunch:
    command = ["python", "-m", "sglang_router.launch_router", "--policy", *_SGLANG_POLICIES[name]]
    workers = ["--worker-urls", "URLS"]
    if is_split:
        workers = ["--pd-disaggregation", "--prefill", "URL", "--decode", "URL"]
    notes = ["Clients must send a conversation's id as x-smg-routing-key."]
    return RouterLaunch(_SGLANG, "", command + workers, None, notes * (name is RouterName.STICKY))


def _dynamo(name: RouterName) -> RouterLaunch:
    command = ["python", "-m", "dynamo.frontend", "--router-mode", _DYNAMO_MODES[name]]
    if name is RouterName.DYNAMO_TUNED:
        rules = ROUTERS[name]
        settings = {
            "--router-prefill-load-scale": rules.weights.prefill,
            "--router-kv-overlap-score-credit": rules.tier_weights[Medium.HBM],
            "--router-host-cache-hit-weight": rules.tier_weights[Medium.DRAM],
        }
        command += [word for flag, value in settings.items() for word in (flag, f"{value:g}")]
    return RouterLaunch(DYNAMO, "", command, None, [])


def _llm_d(name: RouterName, page_tokens: int, is_split: bool) -> RouterLaunch:
    rules = ROUTERS[name]
    prefix_scorer, parameters = _prefix_scorer(rules, page_tokens)
    weights = {
        prefix_scorer: rules.weights.prefix,
        "queue-scorer": rules.weights.queue,
        "kv-cache-utilization-scorer": rules.weights.kv_use,
    }
    plugins = [{"type": prefix_scorer} | parameters, *({"type": key} for key in list(weights)[1:])]
    scorers = [{"pluginRef": key, "weight": round(weight)} for key, weight in weights.items()]
    config = {
        "apiVersion": "inference.networking.x-k8s.io/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": plugins,
        "schedulingProfiles": [{"name": "default", "plugins": scorers}],
    }
    summary = ", ".join(f"{key} {weight:g}" for key, weight in weights.items())
    notes = ["Give its scorer the replicas' KV events and the tokenizer."] * (not rules.own_index)
    notes += ["Use these scorers in the prefill profile, and prefill every request."] * is_split
    return RouterLaunch(_LLM_D, summary, [], config, notes)


def _prefix_scorer(rules: RouterRules, page_tokens: int) -> tuple[str, dict[str, object]]:
    if rules.own_index is None:
        parameters = {"tokenProcessorConfig": {"blockSize": page_tokens}}
        return "precise-prefix-cache-scorer", {"parameters": parameters}
    if rules.own_index.tokens is None:
        return "prefix-cache-scorer", {}
    block_tokens = 64
    limits = {
        "autoTune": False,
        "blockSizeTokens": block_tokens,
        "maxPrefixBlocksToMatch": rules.own_index.prompt_tokens // block_tokens,
        "lruCapacityPerServer": rules.own_index.tokens // block_tokens,
    }
    return "prefix-cache-scorer", {"parameters": limits}
