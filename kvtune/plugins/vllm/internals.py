"""The release of vLLM whose private parts the plug-ins lean on."""

from importlib.metadata import version

from kvtune.errors import MissingResourceError
from kvtune.plugins.core.release import KnownRelease

VLLM = KnownRelease("vLLM", "0.35", "Use that release, or start vLLM without kvtune's flags.")


def check_release() -> None:
    found = version("vllm")
    if not found.startswith(f"{VLLM.version}."):
        raise MissingResourceError(
            f"kvtune's plug-ins use internals of vLLM {VLLM.version}, and this is vLLM "
            f"{found}. {VLLM.remedy}"
        )
