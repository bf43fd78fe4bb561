"""Every SGLang beside kvtune loads this, so it only gives `--radix-cache-backend` a name."""

from typing import Any

BACKEND = "kvtune"


def register() -> None:
    from sglang.srt.mem_cache.registry import register_radix_cache_backend

    register_radix_cache_backend(BACKEND, _build_cache)


def _build_cache(context: Any) -> Any:
    """SGLang only logs an error of `register`. One from here stops the server."""
    from kvtune.plugins.sglang.checks import check_release

    check_release()
    from kvtune.plugins.sglang.radix_cache import build_cache

    return build_cache(context)
