"""What the formats with one clock and ready-made block ids share."""

from kvtune.records.choices import IdScope
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.block_ids import IdPacker
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.sources import Source
from kvtune.traces.io.times import Clock
from kvtune.traces.options import ReadOptions

MISSING_OUTPUT = "missing_output_lengths", "Requests have no output length, and were given 0"


class IdReader(Reader):
    """Follows --time-unit and --id-scope, and warns of lengths and ids that rows lack."""

    default_time_unit: str
    default_id_scope: IdScope

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.clock = Clock(options.time_unit, self.default_time_unit)
        self.packer = IdPacker()
        self.id_scope = IdScope(options.id_scope or self.default_id_scope)
        self.scope = 0  # belongs in the key of anything that a file names, such as a session
        self._files = 0

    def read(self, source: Source) -> None:
        self.start_file()
        super().read(source)

    def start_file(self) -> None:
        self._files += 1
        if self.id_scope == IdScope.FILE:
            self.scope += 1
            self.builder.start_scope()

    def note_missing_output(self) -> None:
        self.tally(*MISSING_OUTPUT)

    def describe(self) -> None:
        if self.clock.unit is not None:
            self.settings["time_unit"] = self.clock.unit
        self.settings["id_scope"] = self.id_scope.value
        if self.clock.guessed:
            self.warn(
                "time_unit_guessed",
                f"The timestamps look like epoch times in {self.clock.unit}, and were read so. "
                "Pass --time-unit to settle it.",
            )
        if self._files > 1 and self.id_scope == IdScope.FILE and self.options.id_scope is None:
            self.warn(
                "separate_id_spaces",
                f"In this format ids restart in each file, so the {self._files:,} files share no "
                "blocks; they are merged by time. For parts of one log, pass --id-scope shared.",
            )
        # A trace with no ids at all is marked in its origin, and the commands say so.
        if 0 < (unknown := self.builder.requests_without_ids) < len(self.builder):
            self.warn(
                "missing_block_ids",
                f"{unknown:,} of {len(self.builder):,} requests have no block ids. They take "
                "up space but share nothing, so reuse is understated.",
            )


def nested(fields: Fields, key: str) -> Fields:
    """Return an optional inner object, empty if it is absent."""
    return Fields(fields.get(key) if key in fields else {}, key)
