"""A trace: a prefix tree, and one row per request that points into it."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kvtune.records.common import Notice, Settings, TraceSummary
from kvtune.records.listings import WrittenTrace
from kvtune.traces.texts import Texts
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree

UNKNOWN = -1
RECORDED_SERVERS = "recorded_servers"  # in a recording's settings: the servers' own
SHAPING_STEPS = "shaping"  # in any trace's settings: a list of what was done to it
GENERATED_TOKENS = "generated_tokens"  # the step that says how they count


@dataclass(frozen=True)
class Labels:
    """A column of names, as indexes into `names` or UNKNOWN."""

    codes: Int32s
    names: tuple[str, ...]


@dataclass(frozen=True)
class Origin:
    """How a trace was read: every report repeats these settings and warnings."""

    settings: Settings = field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    synthetic: bool = False
    has_ids: bool = True  # without them, each prompt has blocks of its own and reuse is unknown


@dataclass(frozen=True)
class Content:
    """What the tree can't show, by request."""

    texts: Texts
    prompt: Int64s  # its place in `texts`, or NO_TEXT
    unsalted_tokens: Int64s  # that it would have shared, but for salts and adapters

    def of(self, rows: Int64s) -> "Content":
        return Content(self.texts, self.prompt[rows], self.unsalted_tokens[rows])


@dataclass(frozen=True, eq=False)
class Trace:
    """Requests in arrival order, the first at time zero.

    A request's blocks are the path from a root to its `last_run`: those of its prompt and, with
    `keeps_output`, then those of its output. A column that the source lacks is None.
    """

    tree: Tree
    block_tokens: int
    arrival_s: Floats
    last_run: Int32s
    input_tokens: Int64s
    output_tokens: Int64s
    duration_s: Floats | None = None  # NaN where unknown
    conversation: Int32s | None = None  # numbered from 0, or UNKNOWN
    turn: Int32s | None = None  # from 0, or UNKNOWN
    tenant: Int32s | None = None  # numbered from 0, or UNKNOWN
    model: Labels | None = None
    request_type: Labels | None = None
    stop_reason: Labels | None = None  # why generation ended, such as a tool call
    served_hit_tokens: Int64s | None = None  # as the real server reported them, or UNKNOWN
    origin: Origin = field(default_factory=Origin)
    keeps_output: bool = False  # a block that holds output is always new, so it is never a hit
    content: Content | None = None  # only where `explain` has asked for it; never stored
    # The tree and last runs through logged output ids. Only as read, before shaping; never stored.
    paths_with_output: tuple[Tree, Int32s] | None = None
    tenant_ids: tuple[str, ...] = ()  # by number, as in the raw files; never stored

    def __len__(self) -> int:
        return len(self.arrival_s)

    @cached_property
    def blocks(self) -> Int64s:
        """The full blocks that each request leaves in a cache."""
        return self.kept_tokens // self.block_tokens

    @property
    def kept_tokens(self) -> Int64s:
        return kept_tokens(self.input_tokens, self.output_tokens, self.keeps_output)

    @property
    def prompt_blocks(self) -> Int64s:
        return self.input_tokens // self.block_tokens

    @cached_property
    def longest_blocks(self) -> int:
        return int(self.blocks.max())

    @property
    def unique_blocks(self) -> int:
        return int(self.tree.first_block[-1])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that a replay depends on, whatever file and ids it came from."""
        digest = hashlib.sha256(str(self.block_tokens).encode())
        arrival_us = np.rint(self.arrival_s * 1e6)
        columns = (arrival_us, self.last_run, self.input_tokens, self.output_tokens)
        for column in (self.tree.parent, self.tree.depth, self.tree.first_block, *columns):
            digest.update(column.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def summary(self) -> TraceSummary:
        return TraceSummary(
            requests=len(self),
            input_tokens=int(self.input_tokens.sum()),
            output_tokens=int(self.output_tokens.sum()),
            block_tokens=self.block_tokens,
            block_accesses=int(self.prompt_blocks.sum()),
            unique_blocks=self.unique_blocks if self.origin.has_ids else None,
            duration_s=float(self.arrival_s[-1]),
            fingerprint=self.fingerprint,
            synthetic=self.origin.synthetic,
        )

    def written_to(self, path: Path, command: str) -> WrittenTrace:
        return WrittenTrace(
            command=command,
            settings=self.origin.settings,
            warnings=list(self.origin.warnings),
            path=os.fsencode(path).decode(errors="replace"),
            trace=self.summary(),
        )


def kept_tokens(input_tokens: Int64s, output_tokens: Int64s, keeps_output: bool) -> Int64s:
    """The last generated token is never fed to the model, so it has no KV."""
    return input_tokens + np.maximum(output_tokens - 1, 0) if keeps_output else input_tokens
