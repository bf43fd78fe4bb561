"""What the formats with one request a row share: they are read in batches, as columns."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.columns import ABSENT, Flags, IdLists
from kvtune.traces.formats.base.id_reader import IdReader
from kvtune.traces.formats.base.reader import UNSORTED
from kvtune.traces.formats.base.retokenized import tokens_of_ids
from kvtune.traces.io.block_ids import check_id_count, ids_fit
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.io.rows import NoSoundRowError, Rows
from kvtune.traces.io.sources import Source
from kvtune.traces.limits import MAX_REQUEST_TOKENS
from kvtune.traces.tree import Int64s


class BatchReader(IdReader):
    """Rows come singly until one is sound, since that one settles the block size."""

    @abstractmethod
    def add_rows(self, rows: Rows) -> None:
        """Check the rows, call `reject_faults`, and add those that are sound."""

    def read(self, source: Source) -> None:
        self.read_rows(source.name, source.rows())

    def read_rows(self, source_name: str, batches: Iterable[Rows]) -> None:
        self.start_file()
        self._source_name, self._previous_ns = source_name, None
        for rows in batches:
            start = 0
            while start < len(rows) and self.builder.block_tokens is None:
                self._add(rows.part(start, start + 1))
                start += 1
            if start < len(rows):
                self._add(rows.part(start, len(rows)) if start else rows)

    def _add(self, rows: Rows) -> None:
        known = len(self._warnings)
        with suppress(NoSoundRowError):
            if rows.sound.any():
                self.add_rows(rows)
        self.reject_faults(rows)
        # Warnings are in the order of their first lines, wherever a batch ends.
        for code in sorted(list(self._warnings)[known:], key=self._first_lines.__getitem__):
            self._warnings[code] = self._warnings.pop(code)

    def reject_faults(self, rows: Rows) -> None:
        """Stop at the first faulty row, or count those that are to be skipped."""
        for row in sorted(rows.faults):
            self._line, fault = int(rows.lines[row]), rows.faults.pop(row)
            if isinstance(fault, InputError):
                raise fault
            if not isinstance(fault, BadRecordError):
                raise InputError(f"{self.place}: {fault}")
            self.reject(fault)

    def place_of(self, rows: Rows, row: int) -> str:
        self._line = int(rows.lines[row])
        return self.place

    def tally_rows(self, rows: Rows, where: Flags, code: str, message: str) -> None:
        if len(lines := rows.lines[where & rows.sound]):
            self._line = int(lines[0])
            self.tally(code, message, len(lines))

    def note_times(self, rows: Rows, times_ns: Int64s, where: Flags) -> None:
        if len(times_ns := times_ns[where]):
            previous_ns = times_ns[0] if self._previous_ns is None else self._previous_ns
            is_early = np.zeros(len(rows), np.bool_)
            is_early[where] = np.diff(times_ns, prepend=previous_ns) < 0
            self.tally_rows(rows, is_early, *UNSORTED)
            self._previous_ns = int(times_ns[-1])

    def block_tokens_in(self, rows: Rows, key: str = "block_size") -> int:
        """Return the block size, and refuse the rows that state another."""

        def stated_in(row: int) -> int:
            self._line = int(rows.lines[row])  # for the place in an error
            return self.block_tokens_of(rows.fields(row, [key]), key)

        block_tokens = self.builder.block_tokens or self.options.block_tokens
        agrees = rows.integers(key)[0] == block_tokens
        for _, stated in rows.each(rows.has(key) & ~agrees, stated_in):
            block_tokens = stated
        return block_tokens or self.default_block_tokens

    def fit_to_ids(
        self,
        rows: Rows,
        ids: IdLists,
        stated_tokens: Int64s,
        block_tokens: int,
        retokenized: Flags | bool = False,
        size_key: str = "block_size",
    ) -> Int64s:
        """Return the prompts' lengths. Only `retokenized` rows may take theirs from their ids."""
        misfits = (ids.counts != ABSENT) & ~ids_fit(ids.counts, stated_tokens, block_tokens)
        is_stated = rows.has(size_key)
        rows.check(
            misfits & np.logical_not(retokenized),
            lambda row: check_id_count(
                int(ids.counts[row]), int(stated_tokens[row]), block_tokens, bool(is_stated[row])
            ),
        )
        tokens = np.where(misfits, ids.counts * block_tokens, stated_tokens)
        too_long = tokens > MAX_REQUEST_TOKENS
        rows.check(too_long, lambda row: tokens_of_ids(int(ids.counts[row]), block_tokens))
        return tokens
