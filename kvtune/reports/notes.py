"""Which warnings stand alone, and which share a report's closing line."""

from collections.abc import Sequence

from kvtune.records.common import Notice
from kvtune.reports.page import Page

# These don't change the answer, so a few words do until someone asks for details.
_IN_BRIEF = {
    "synthetic_trace": "synthetic trace",
    "hbm_estimated": "HBM estimated",
    "prompts_only": "prompts only",
    "output_never_hit": "output not reused",
    "generated_counted": "output reused",
    "trace_too_coarse": "hits rounded to the trace's blocks",
    "rate_changed": "rate changed",
    "users_changed": "users changed",
    "watermark_eviction": "LMCache evicts early",
    "latent_kept_once": "latent KV stored once",
    "eviction_ends_sharing": "dropping tokens ends prefix sharing",
}
_ALREADY_BRIEF = ("time_error",)


def standing_alone(warnings: Sequence[Notice], page: Page) -> list[Notice]:
    return [w for w in warnings if not _in_brief(w) and w.code not in page.stated]


def _in_brief(warning: Notice) -> str | None:
    if warning.code in _ALREADY_BRIEF:
        return warning.message[0].lower() + warning.message[1:].removesuffix(".")
    return _IN_BRIEF.get(warning.code)


def brief_notes(warnings: Sequence[Notice]) -> str:
    brief = dict.fromkeys(filter(None, map(_in_brief, warnings)))
    return f"Notes: {'; '.join(brief)}. " if brief else ""


def closing_line(warnings: Sequence[Notice], page: Page) -> str:
    notes = brief_notes([warning for warning in warnings if warning.code not in page.stated])
    return f"{notes}More: --details" if notes or page.details else ""
