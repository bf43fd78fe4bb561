"""Print whether vLLM's own parser accepts each list of flags in the JSON on the command line."""

import json
import sys

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser


def is_accepted(parser, flags):
    try:
        AsyncEngineArgs.from_cli_args(parser.parse_args(["--model", sys.argv[2], *flags]))
    except SystemExit:
        return False
    return True


serve_parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
print(json.dumps([is_accepted(serve_parser, flags) for flags in json.loads(sys.argv[1])]))
