"""Give SGLang's parser each list of flags on standard input, and print what it makes of them."""

import json
import sys

from sglang.srt.arg_groups.model_override_base import resolving_view
from sglang.srt.mem_cache.utils import get_eviction_strategy
from sglang.srt.server_args import prepare_server_args

SETTINGS = ("page_size", "hicache_ratio")


def outcome(flags, resolves):
    """Resolving fills in defaults and checks the flags against each other and the model."""
    try:
        arguments = prepare_server_args(flags)
        get_eviction_strategy(
            arguments.radix_eviction_policy, arguments.radix_eviction_policy_config
        )
        if resolves:
            arguments.resolve_once()
    except (Exception, SystemExit) as error:
        return {"error": repr(error)}
    return {name: getattr(resolving_view(arguments), name) for name in SETTINGS}


if __name__ == "__main__":
    print(json.dumps([outcome(*case) for case in json.load(sys.stdin)]))
