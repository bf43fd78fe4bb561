"""What a policy from another package is told about a block."""

from typing import NamedTuple


class Block(NamedTuple):
    """A cached block, as its last request lets go of it. Later versions may add fields."""

    last_use_s: float  # from the start of the trace
    last_request: int  # from 0
    uses: int  # since it was last cached
    depth_tokens: int  # of its prompt, before it
    cost_ratio: float  # of computing it, over that of a prompt's first block
