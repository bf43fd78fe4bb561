"""What the plug-in keeps for a cached chunk, and what it reads of vLLM's own records."""

from dataclasses import dataclass
from typing import Protocol

RUNNING = 2**62  # in place of the number of a request that hasn't finished
NO_ROW = -1


class Chunk(Protocol):
    ref_cnt: int  # -1 while it is being written
    lease_cnt: int


class Request(Protocol):
    req_id: str

    @property
    def num_prompt_tokens(self) -> int | None: ...
    @property
    def num_tokens(self) -> int | None: ...
    def get_offload_key_position(self, key: bytes) -> int | None: ...


@dataclass(slots=True, eq=False)
class Entry:
    """A node of the tree of cached chunks. vLLM shows no tree, so it is inferred from key order."""

    key: bytes
    chunk: Chunk
    end_token: int
    is_pinned: bool
    is_leased: bool
    is_cached: bool = True
    last_user: int = RUNNING
    parent: "Entry | None" = None
    children: int = 0
    row: int = NO_ROW  # in the table of leaves

    def is_free_leaf(self) -> bool:
        is_held = self.children or self.is_pinned or self.is_leased or self.last_user == RUNNING
        return not is_held and self.is_cached
