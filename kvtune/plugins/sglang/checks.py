"""Refuses at start-up an SGLang, or a set-up, in which the plug-in isn't known to be right."""

from importlib.metadata import version
from typing import Any

from kvtune.errors import InputError, MissingResourceError
from kvtune.plugins.core.release import KnownRelease

PAGE_TOKENS = 64
LEAST_PAGE_TOKENS = 16  # it hashes each page
_LEAVE_OUT = "start SGLang without --radix-cache-backend kvtune."
SGLANG = KnownRelease("SGLang", "1.0.1", f"Use that release, or {_LEAVE_OUT}")
_REFUSED_SWITCHES = (
    "disable_radix_cache",
    "enable_hierarchical_cache",
    "enable_lmcache",
    "enable_flexkv",
    "enable_unified_cache_external_linker",
    "enable_session_radix_cache",
    "enable_streaming_session",
)


def check_release() -> None:
    found = version("sglang")
    if found.partition("+")[0].partition(".post")[0] != SGLANG.version:
        raise MissingResourceError(
            f"kvtune's plug-in uses internals of SGLang {SGLANG.version}, and this is SGLang "
            f"{found}. {SGLANG.remedy}"
        )


def check_settings(context: Any) -> None:
    """`context` is SGLang's `TreeCacheBuildContext`."""
    arguments, params = context.server_args, context.params
    SGLANG.check_attributes(arguments, (*_REFUSED_SWITCHES, "dcp_size", "disaggregation_mode"))
    if context.is_hybrid_swa or context.is_hybrid_ssm:
        raise InputError(
            f"kvtune's plug-in can't cache windowed or recurrent layers, so {_LEAVE_OUT}"
        )
    is_set = {name: getattr(arguments, name) for name in _REFUSED_SWITCHES}
    is_set |= {name: getattr(params, name) > 1 for name in ("pp_size", "attn_cp_size")}
    is_set["dcp_size"] = arguments.dcp_size > 1
    is_set["disable_radix_cache"] |= context.disable_radix_cache  # some models turn it off
    is_set["disaggregation_mode"] = arguments.disaggregation_mode != "null"
    is_set["radix_eviction_policy"] = params.eviction_policy != "lru"
    if flags := ["--" + name.replace("_", "-") for name in is_set if is_set[name]]:
        raise InputError(
            f"kvtune's plug-in doesn't work with {' or '.join(flags)}. Leave that out, or "
            f"{_LEAVE_OUT}"
        )
    if params.page_size < LEAST_PAGE_TOKENS:
        raise InputError(
            f"kvtune's plug-in needs pages of {LEAST_PAGE_TOKENS} tokens or more, and these hold "
            f"{params.page_size}. Add --page-size {PAGE_TOKENS}."
        )
