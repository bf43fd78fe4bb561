"""The reports of `list`, `ingest` and `synth`."""

from collections.abc import Callable
from typing import Any

from kvtune.records.listings import Listing, WrittenTrace
from kvtune.reports.page import Page, Part, Section, Table
from kvtune.reports.pages.phrases import trace_totals, traffic
from kvtune.units import GB, format_bytes, format_count

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "name": ("Name", str),
    "summary": ("What it is", str),
    "parameters": ("Parameters", lambda each: " ".join(f"{k}={v}" for k, v in each.items())),
    "kv_bytes_per_token": ("KV bytes a token", "{:,}".format),
    "active_weights": ("Active weights", format_count),
    "weight_bytes": ("Weights", format_bytes),
    "approximate": ("Sizing", lambda approximate: "approximate" if approximate else "exact"),
    "architecture": ("Architecture", str),
    "memory_bytes": ("Memory", format_bytes),
    "flops_per_s": ("Dense bf16", lambda rate: f"{rate / 1e12:,.0f} TFLOP/s"),
    "memory_bytes_per_s": ("Bandwidth", lambda rate: f"{rate / GB:,.0f} GB/s"),
    "link_bytes_per_s": ("Link", lambda rate: f"{rate / GB:,.0f} GB/s"),
}


def listing_page(listing: Listing) -> Page:
    keys = list(listing.items[0])
    rows = [[_COLUMNS[key][1](item[key]) for key in keys] for item in listing.items]
    text_columns = len(keys) if "summary" in keys else 1
    table = Table([_COLUMNS[key][0] for key in keys], rows, text_columns)
    kind = listing.settings["kind"].replace("gpus", "GPUs")
    legend = ["Where sizing is approximate, a report on that model says what was left out."]
    parts: list[Part] = [table, *legend * ("approximate" in keys)]
    return Page(f"kvtune knows {len(rows)} {kind}.", [Section("", parts)])


def written_trace_page(written: WrittenTrace) -> Page:
    trace = written.trace
    what = "the lengths of " if trace.unique_blocks is None else ""
    answer = f"Wrote {what}{traffic(trace)} to {written.path}."
    return Page(answer, [], subject=trace_totals(trace))
