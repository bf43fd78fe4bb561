"""The options that change a trace after it has been read."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING

from kvtune.commands.options import Options, Texts, option, share, switch
from kvtune.commands.parsing import parsed_if_given
from kvtune.errors import InputError
from kvtune.traces.limits import MAX_BLOCK_TOKENS
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.traces.trace import Trace

Step = Callable[["Trace"], "Trace"]


class ShapingOptions(Options, section="Shaping the trace"):
    from_time: str | None = option(
        "TIME", "Start this long after the first request.", flag="--from"
    )
    until: str | None = option("TIME", "Stop this long after the first request.")
    only_model: Texts = option(
        "NAME", "Keep this model's requests. Repeatable.", number_as_text=True
    )
    only_tenant: Texts = option(
        "ID", "Keep this tenant's requests. Repeatable.", number_as_text=True
    )
    sample: float | None = share("Keep this share of the conversations.", above=0)
    sample_seed: int | None = option("N", "Draws another sample.", usual=0, at_least=0)
    users: float | None = option(
        "FACTOR", "This many times the conversations, at their own pace.", above=0, at_most=10**4
    )
    count_generated: bool = switch("Cache generated tokens too, for later turns.")
    reblock: int | None = option(
        "TOKENS", "Merge or split blocks to this.", at_least=1, at_most=MAX_BLOCK_TOKENS
    )
    rate: float | None = option(
        "FACTOR", "Requests arrive this many times as fast.", at_least=1e-6, at_most=10**6
    )

    def shaper(self) -> Step:
        """Check the options together now, ahead of a long read, and return what applies them."""
        from kvtune.traces.shaping import at_rate, reblock, with_output
        from kvtune.traces.shaping.output import with_logged_output

        steps = [*self._filtering(), *self._sampling(), *self._adding_users()]
        if self.count_generated:  # ahead of merging blocks, which hides where turns part
            steps = [with_logged_output, *steps, partial(with_output, reused=True)]
        if self.reblock is not None:
            steps.append(partial(reblock, block_tokens=self.reblock))
        if self.rate is not None:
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
        models, tenants = self.only_model, self.only_tenant
        if from_s is None and until_s is None and not models and not tenants:
            return []
        return [partial(matching, from_s=from_s, until_s=until_s, models=models, tenants=tenants)]

    def _sampling(self) -> list[Step]:
        ratio, seed = self.sample, self.sample_seed
        if ratio is None:
            if seed is not None:
                raise InputError("--sample-seed chooses a sample. Add --sample, or drop it.")
            return []
        from kvtune.analysis.conversations import conversation_of
        from kvtune.traces.shaping import sample

        return [lambda trace: sample(trace, conversation_of(trace), ratio, seed or 0)]

    def _adding_users(self) -> list[Step]:
        if (factor := self.users) is None:
            return []
        from kvtune.analysis.conversations import conversation_of
        from kvtune.traces.shaping import with_users

        return [lambda trace: with_users(trace, conversation_of(trace), factor)]
