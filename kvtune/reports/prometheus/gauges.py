"""Every gauge, by its name after `kvtune_`. Dashboards rely on these: add, but never rename."""

from typing import NamedTuple


class Gauge(NamedTuple):
    """`labels` come on top of `command` and `model`, which every series has."""

    meaning: str
    labels: tuple[str, ...] = ()


GAUGES = {
    "info": Gauge("Always 1.", ("version",)),
    "warnings": Gauge("Warnings that came with the report."),
    "gate_passed": Gauge("1 if the gate held, else 0.", ("gate",)),
    "trace_synthetic": Gauge("1 if the trace was generated, else 0."),
    "trace_requests": Gauge("Requests in the trace."),
    "trace_input_tokens": Gauge("Input tokens in the trace."),
    "trace_duration_seconds": Gauge("From the first request to the last."),
    "analyze_max_token_hit_ratio": Gauge("Input tokens that an unlimited cache would hit."),
    "analyze_max_compute_saved_ratio": Gauge("Prefill FLOPs that an unlimited cache would save."),
    "analyze_lru_token_hit_ratio": Gauge(
        "Simulated input tokens hit by LRU.", ("capacity_tokens",)
    ),
    "analyze_working_set_peak_tokens": Gauge(
        "Most distinct tokens in a window.", ("window_seconds",)
    ),
    "analyze_working_set_peak_bytes": Gauge(
        "Most distinct KV bytes in a window.", ("window_seconds",)
    ),
    "explain_input_tokens": Gauge(
        "Simulated input tokens that hit, or had this cause.", ("cause",)
    ),
    "explain_prefill_seconds": Gauge("Simulated prefill time of a cause's tokens.", ("cause",)),
    "explain_tenant_input_tokens": Gauge(
        "The same, of the 20 tenants that lose most and of the unnamed rest.", ("tenant", "cause")
    ),
    "explain_findings": Gauge("Findings of this kind.", ("kind",)),
    "explain_logged_token_hit_ratio": Gauge("Of the requests whose hits the log has.", ("source",)),
    "replay_token_hit_ratio": Gauge("Simulated input tokens hit.", ("policy", "capacity_tokens")),
    "replay_compute_saved_ratio": Gauge(
        "Simulated prefill FLOPs saved.", ("policy", "capacity_tokens")
    ),
    "recommend_token_hit_ratio": Gauge("Simulated input tokens hit.", ("plan",)),
    "recommend_prefill_seconds": Gauge(
        "Simulated prefill time of one replica, with loading.", ("plan",)
    ),
    "recommend_gain_ratio": Gauge("Simulated prefill time saved, of the default's."),
    "recommend_regret_ratio": Gauge("Simulated gain over what runs now, of the objective."),
    "recommend_overloaded": Gauge("1 if the simulated fleet can't serve the load, else 0."),
    "recommend_tier_capacity_bytes": Gauge("Size of a tier in one replica.", ("tier", "policy")),
    "validate_verdict": Gauge(
        "1 for the verdict reached, 0 for the other two.", ("device", "verdict")
    ),
    "validate_hit_tokens": Gauge("Tokens hit in the window.", ("device", "arm", "source")),
    "validate_prefill_seconds": Gauge(
        "Prefill time of the window, with loading.", ("device", "arm", "source")
    ),
    "validate_gain_ratio": Gauge(
        "Prefill time that the plan saves over the other arm.", ("device", "source")
    ),
    "validate_server_requests": Gauge("Answered, unsent, or failed in this way.", ("outcome",)),
    "validate_server_token_hit_ratio": Gauge(
        "Input tokens hit, of answered requests.", ("source",)
    ),
    "validate_server_ttft_seconds": Gauge(
        "Time to first token, as the client sees it.", ("source", "percentile")
    ),
    "simulate_ttft_seconds": Gauge(
        "Simulated time to first token, with queueing.", ("router", "percentile")
    ),
    "simulate_output_tokens_per_second": Gauge("Simulated output of the fleet.", ("router",)),
    "simulate_token_hit_ratio": Gauge(
        "Simulated input tokens hit, of served requests.", ("router",)
    ),
    "simulate_preemptions": Gauge("Simulated preemptions in the fleet.", ("router",)),
    "simulate_rejected_requests": Gauge("Requests that don't fit in HBM.", ("router",)),
    "simulate_thrashing": Gauge("1 if the simulated fleet thrashes, else 0.", ("router",)),
    "size_reachable": Gauge("1 if a simulated fleet meets the goal, else 0."),
    "size_replicas": Gauge("Replicas that meet the goal.", ("fleet",)),
    "size_gpus": Gauge("GPUs that meet the goal.", ("fleet",)),
    "size_cost_per_month": Gauge("Of the GPUs and of all tiers that have a price.", ("fleet",)),
    "size_users_headroom_factor": Gauge("Users with which the pick still meets the goal."),
    "retention_perplexity": Gauge("Measured perplexity of the text.", ("method", "budget_tokens")),
    "retention_quality_loss_ratio": Gauge(
        "Measured loss against a full cache.", ("method", "budget_tokens")
    ),
    "retention_kv_bytes": Gauge(
        "Measured KV bytes held for the text.", ("method", "budget_tokens")
    ),
}
