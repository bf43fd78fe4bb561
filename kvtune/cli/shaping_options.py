"""The options that change a trace after it has been read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kvtune.cli.options import parsed_if_given
from kvtune.errors import InputError
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.traces.trace import Trace

Step = Callable[["Trace"], "Trace"]


@dataclass(frozen=True, kw_only=True)
class ShapingOptions:
    from_time: Annotated[
        str | None,
        Option("--from", metavar="TIME", help="Start this long after the first request."),
    ] = None
    until: Annotated[
        str | None, Option(metavar="TIME", help="Stop this long after the first request.")
    ] = None
    only_model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep this model's requests. Repeatable.")
    ] = None
    only_tenant: Annotated[
        list[str] | None, Option(metavar="ID", help="Keep this tenant's requests. Repeatable.")
    ] = None
    sample: Annotated[
        float | None, Option(metavar="SHARE", help="Keep this share of the conversations.")
    ] = None
    sample_seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Draws another sample. [default: 0]")
    ] = None
    count_generated: Annotated[
        bool, Option("--count-generated", help="Cache generated tokens too, for the next turn.")
    ] = False
    reblock: Annotated[
        int | None, Option(metavar="TOKENS", help="Merge or split blocks to this size.")
    ] = None
    rate: Annotated[
        float | None, Option(metavar="FACTOR", help="Make requests arrive this many times as fast.")
    ] = None

    def shaper(self) -> Step:
        """Check the options now, ahead of a long read, and return what applies them."""
        from kvtune.traces.shaping import at_rate, reblock, with_output
        from kvtune.traces.shaping.block_size import check_block_tokens
        from kvtune.traces.shaping.rate import check_rate

        steps = [*self._filtering(), *self._sampling()]
        if self.count_generated:  # ahead of merging blocks, which hides where turns part
            steps.append(partial(with_output, reused=True))
        if self.reblock is not None:
            check_block_tokens(self.reblock)
            steps.append(partial(reblock, block_tokens=self.reblock))
        if self.rate is not None:
            check_rate(self.rate)
            steps.append(partial(at_rate, factor=self.rate))
        return lambda trace: reduce(lambda shaped, step: step(shaped), steps, trace)

    def _filtering(self) -> list[Step]:
        from kvtune.traces.shaping import matching

        from_s = parsed_if_given("--from", self.from_time, parse_duration_s)
        until_s = parsed_if_given("--until", self.until, parse_duration_s)
        if until_s is not None and until_s <= (from_s or 0):
            raise InputError(
                f"--until {self.until} leaves no time after {self.from_time or 'the start'}. "
                "It counts from the first request, so give a later time."
            )
        models, tenants = self.only_model or [], self.only_tenant or []
        if from_s is None and until_s is None and not models and not tenants:
            return []
        return [partial(matching, from_s=from_s, until_s=until_s, models=models, tenants=tenants)]

    def _sampling(self) -> list[Step]:
        share, seed = self.sample, self.sample_seed
        if share is None:
            if seed is not None:
                raise InputError("--sample-seed chooses a sample. Add --sample, or drop it.")
            return []
        from kvtune.analysis.conversations import conversation_of
        from kvtune.traces.shaping.filters import check_share, sample

        check_share(share)
        return [lambda trace: sample(trace, conversation_of(trace), share, seed or 0)]
