"""The blocks of prompts and their logged output ids, for --count-generated."""

import numpy as np

from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.formats.text.blocks import block_hashes
from kvtune.traces.formats.text.calls import Tokens
from kvtune.traces.prefixes import prefixes_of, tree_of, with_new_output
from kvtune.traces.trace import Origin
from kvtune.traces.tree import Int32s, Tree


class LoggedOutput:
    """Gives up once a request lacks its output ids, so other logs pay nothing for it."""

    def __init__(self) -> None:
        self._builder: TraceBuilder | None = TraceBuilder(keeps_output=True)

    def add(self, request: Request, prompt_ids: Tokens | None, output_ids: Tokens | None) -> None:
        if self._builder is None:
            return
        kept_tokens = max(request.output_tokens - 1, 0)
        if prompt_ids is not None and output_ids is not None and len(output_ids) >= kept_tokens:
            ids = np.concatenate([prompt_ids, output_ids[:kept_tokens]])
            self._builder.add(request._replace(packed_ids=block_hashes(ids, request.block_tokens)))
        elif not kept_tokens and len(self._builder):
            self._builder.add(request)
        else:
            self._builder = None

    def paths(self) -> tuple[Tree, Int32s] | None:
        if self._builder is None:
            return None
        trace = self._builder.finish(Origin())
        return tree_of(with_new_output(prefixes_of(trace), trace.prompt_blocks), trace.blocks)
