"""Invented request logs as plain rows, and the Trace that reading them gives."""

import random
from typing import NamedTuple

import numpy as np

from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.trace import Labels, Origin


class Row(NamedTuple):
    tokens: tuple
    output_tokens: int = 0
    arrival_ns: int = 0
    conversation: str | None = None
    model: str | None = None
    tenant: str | None = None
    duration_s: float = float("nan")
    stop_reason: str | None = None


def drawn_rows(seed, requests=50):
    """Turns that feed an answer back, rewrite it, retry, cut history short or start afresh."""
    rng = random.Random(seed)
    labelled = rng.choice([0, 0.7, 1])

    def text(most):
        return tuple(rng.randrange(3) for _ in range(rng.randint(0, most)))

    def opening():
        conversation = f"c{rng.randrange(99)}" if rng.random() < labelled else None
        tenant = rng.choice(["ann@corp", "bo@corp", "cy@corp", None])
        return Row(text(30), 0, 0, conversation, rng.choice("ab"), tenant)

    rows = [opening()._replace(tokens=(0,) * 25, arrival_ns=1_700_000_000 * 10**9)]
    while len(rows) < requests:
        earlier = rng.choice(rows[-5:])
        tokens = earlier.tokens
        fed_back = tokens + (3,) * earlier.output_tokens + text(9)
        choices = [fed_back, tokens + text(9), tokens, tokens[: rng.randint(0, 20)] + text(9)]
        (tokens,) = rng.choices(choices, weights=[4, 2, 1, 1])
        row = opening() if rng.random() < 0.2 else earlier._replace(tokens=tokens)
        rows.append(
            row._replace(
                output_tokens=rng.randint(0, 14),
                arrival_ns=rows[-1].arrival_ns + rng.choice([0, 500, rng.randrange(10**10)]),
                duration_s=rng.choice([float("nan"), 1.5]),
                stop_reason=rng.choice([None, "end", "tool"]),
            )
        )
    return rows


def ids_of(row, block_tokens):
    """Each full block is named by its tokens."""
    ends = range(block_tokens, len(row.tokens) + 1, block_tokens)
    return [row.tokens[end - block_tokens : end] for end in ends]


def read(rows, block_tokens, ids=None, has_ids=True):
    """Build the Trace of `rows`, whose blocks have the names in `ids` or those of `ids_of`."""
    builder, numbers = TraceBuilder(), {}
    for row, names in zip(rows, ids or [ids_of(row, block_tokens) for row in rows], strict=True):
        packed = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.uint64)
        fields = row._asdict()
        builder.add(
            Request(
                input_tokens=len(fields.pop("tokens")),
                block_tokens=block_tokens,
                packed_ids=packed.tobytes() if has_ids else None,
                **fields,
            )
        )
    return builder.finish(Origin())


def assert_same(actual, expected, apart_from=("origin",)):
    assert actual.fingerprint == expected.fingerprint
    for name in set(actual.__dataclass_fields__) - set(apart_from):
        np.testing.assert_equal(_plain(getattr(actual, name)), _plain(getattr(expected, name)))


def _plain(column):
    if isinstance(column, Labels):
        return _plain(column.codes), column.names
    return (column.dtype.str, column) if isinstance(column, np.ndarray) else column
