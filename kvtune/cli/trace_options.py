"""The options of every command that reads a trace."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kvtune.cli.console import progress_bar
from kvtune.cli.options import parsed_if_given, parsed_pairs
from kvtune.cli.shaping_options import ShapingOptions
from kvtune.records.choices import IdScope, SessionRows
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.traces.trace import Trace


@dataclass(frozen=True, kw_only=True)
class TraceOptions(ShapingOptions):
    traces: Annotated[
        list[str],
        Argument(metavar="TRACE", help="Files, folders or -; plain, gzip, zstd or ingested."),
    ]
    format: Annotated[
        str | None, Option(metavar="NAME", help="See `kvtune list formats`. [default: detected]")
    ] = None
    block_size: Annotated[
        int | None,
        Option(metavar="TOKENS", help="Tokens per id in the file, or per block of text."),
    ] = None
    time_unit: Annotated[
        str | None, Option(metavar="UNIT", help="Of the file's times: s, ms, us or ns.")
    ] = None
    session_gap: Annotated[
        str | None,
        Option(metavar="TIME", help="Between sessions that have no wall clock. [default: 30s]"),
    ] = None
    skip_bad_lines: Annotated[
        bool, Option("--skip-bad-lines", help="Count and report broken lines instead of stopping.")
    ] = False
    id_scope: Annotated[
        IdScope | None,
        Option(help="Whether several files share their block ids. [default: by format]"),
    ] = None
    session_rows: Annotated[
        SessionRows | None,
        Option(help="A session's rows hold whole prompts or new parts. [default: detected]"),
    ] = None
    tokenizer: Annotated[
        str | None,
        Option(metavar="ID|PATH", help="For logs with text. [default: an approximation]"),
    ] = None
    column: Annotated[
        list[str] | None, Option(metavar="FIELD=NAME", help="Where a table keeps a field.")
    ] = None

    def load(self) -> "Trace":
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
            columns=parsed_pairs("--column", self.column, "field", "time=started_at") or None,
        )
        shape = self.shaper()
        with progress_bar("Reading") as bar:
            return shape(load_trace(self.traces, options, bar.set))


def _seconds(text: str) -> float:
    return parse_duration_s(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)
