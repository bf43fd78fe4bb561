"""Prompts whose ids were made with another tokenizer than the one that counted their tokens."""

import math

from kvtune.errors import InputError
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.limits import MAX_REQUEST_TOKENS
from kvtune.traces.tree import Int64s

_WIDEST_TOKENIZER_RATIO = 1.5  # a wrong block size is off by 2 or more


def tokens_of_ids(ids: int, block_tokens: int) -> int:
    if ids * block_tokens > MAX_REQUEST_TOKENS:
        raise BadRecordError(
            f"{ids:,} blocks of {block_tokens:,} tokens pass the limit of "
            f"{MAX_REQUEST_TOKENS:,} tokens"
        )
    return ids * block_tokens


class Retokenized:
    """Compares the lengths that were read from ids with those that the file states."""

    def __init__(self) -> None:
        self._changed = 0
        self._stated_tokens = 0
        self._read_tokens = 0

    def note(self, stated_tokens: Int64s, read_tokens: Int64s) -> None:
        self._changed += int((stated_tokens != read_tokens).sum())
        self._stated_tokens += int(stated_tokens.sum())
        self._read_tokens += int(read_tokens.sum())

    def check_block_size(self, reader: Reader) -> None:
        """Refuse a gap that only a wrong block size explains, for a file that names none."""
        stated, read = self._stated_tokens, self._read_tokens
        block_tokens = reader.builder.block_tokens
        if block_tokens and max(stated, read) > _WIDEST_TOKENIZER_RATIO * min(stated, read):
            per_id = block_tokens * stated / max(read, 1)
            likely = 2 ** round(math.log2(max(per_id, 1)))
            raise InputError(
                f"the prompts have {stated:,} tokens in all, but their ids make {read:,} at "
                f"{block_tokens:,} tokens each. Pass --block-size {likely} if that is the size."
            )

    def describe(self, reader: Reader) -> None:
        if self._changed:
            reader.settings["input_lengths"] = "from ids"
            reader.warn(
                "lengths_from_ids",
                f"{self._changed:,} prompts have another length than their ids make, as when two "
                "tokenizers were used. The ids were followed: the trace has "
                f"{self._read_tokens:,} prompt tokens where the file states "
                f"{self._stated_tokens:,}, and sizes scale with that.",
            )
