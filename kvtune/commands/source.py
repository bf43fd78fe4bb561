"""A command's trace: where it is, and how the user asked to read and shape it."""

from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kvtune.commands.options import FileUse, Options, Texts, option, switch
from kvtune.commands.parsing import parsed_if_given, parsed_pairs
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.shaping import ShapingOptions
from kvtune.records.choices import IdScope, SessionRows
from kvtune.traces.limits import MAX_BLOCK_TOKENS
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.traces.trace import Trace


class ReadingOptions(Options, section="Reading the trace"):
    format: str | None = option("NAME", "See `kvtune list formats`.", usual="detected")
    block_size: int | None = option(
        "TOKENS", "Per id in the file, or block of text.", at_least=1, at_most=MAX_BLOCK_TOKENS
    )
    time_unit: str | None = option("UNIT", "Of the file's times: s, ms, us or ns.")
    session_gap: str | None = option(
        "TIME", "Between sessions that have no wall clock.", usual="30s"
    )
    skip_bad_lines: bool = switch("Count and report broken lines, and go on.")
    id_scope: IdScope | None = option(
        "", "Whether several files share block ids.", usual="by format"
    )
    session_rows: SessionRows | None = option(
        "", "A session's rows hold whole prompts or new parts.", usual="detected"
    )
    tokenizer: str | None = option(
        "ID|PATH", "For logs with text.", usual="an approximation", file=FileUse.INPUT
    )
    columns: Texts = option("FIELD=NAME", "Where a table keeps a field.", flag="--column")

    def read(self, paths: Texts, progress: Progress, keeps_content: bool = False) -> "Trace":
        from kvtune.traces.load import load_trace
        from kvtune.traces.options import ReadOptions

        options = ReadOptions(
            format=self.format,
            block_tokens=self.block_size,
            time_unit=self.time_unit,
            session_gap_s=parsed_if_given("--session-gap", self.session_gap, _seconds),
            skip_bad_lines=self.skip_bad_lines,
            id_scope=self.id_scope,
            session_rows=self.session_rows,
            tokenizer=self.tokenizer,
            columns=parsed_pairs("--column", self.columns, "field", "time=started_at") or None,
            keeps_content=keeps_content,
        )
        with progress.bar("Reading") as bar:
            return load_trace(paths, options, bar.set)


class TraceSource(Options):
    """Nothing is read until `load`, so a command may first replace `reading` or `shaping`.

    From Python the files are already read, and `in_memory` holds the trace as read and as shaped.
    Another `shaping` then starts from the trace as read; another `reading` must clear it.
    """

    traces: Texts = option(
        "TRACE",
        "Files, folders or -; plain, gzip, zstd or ingested.",
        flag="TRACE",
        file=FileUse.TRACE,
        required=True,
    )
    reading: ReadingOptions
    shaping: ShapingOptions
    in_memory: Mapping[ShapingOptions, "Trace"] = field(default_factory=dict)
    keeps_content: bool = False

    @classmethod
    def from_values(cls, values: Mapping[str, Any], **other_fields: Any) -> Self:
        reading, shaping = ReadingOptions.from_values(values), ShapingOptions.from_values(values)
        return super().from_values(values, reading=reading, shaping=shaping, **other_fields)

    def load(self, progress: Progress = SILENT) -> "Trace":
        if self.shaping in self.in_memory:
            return self.in_memory[self.shaping]
        shape = self.shaping.shaper()
        if self.in_memory:
            return shape(self.in_memory[ShapingOptions()])
        return shape(self.reading.read(self.traces, progress, self.keeps_content))

    def with_content(self) -> Self:
        """A trace in memory has lost its text and salts, so its files are read again."""
        is_gone = self.in_memory and not all(
            Path(name).is_file() or Path(name).is_dir() for name in self.traces
        )
        return self if is_gone else replace(self, keeps_content=True, in_memory={})

    def kept_in_memory(self, progress: Progress = SILENT) -> Self:
        if self.in_memory:
            return self
        shape = self.shaping.shaper()
        as_read = self.reading.read(self.traces, progress)
        return replace(self, in_memory={ShapingOptions(): as_read, self.shaping: shape(as_read)})


SOURCE_OPTIONS = TraceSource.DECLARED | ReadingOptions.DECLARED | ShapingOptions.DECLARED


def _seconds(text: str) -> float:
    return parse_duration_s(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)
