"""Where in a prompt an engine keeps resume points."""

from typing import Self

from kvtune.cache.hybrid.setup import HybridSetup, PointRules
from kvtune.native.structs import Row, Struct
from kvtune.traces.shaping.steps import id_tokens
from kvtune.traces.trace import Trace

_NEVER = 2**62


class Marks(Struct):
    """Positions are counts of tokens."""

    page_tokens: int
    block_tokens: int
    unit_tokens: int
    step_tokens: int
    id_tokens: int
    has_states: bool
    rules: PointRules

    @classmethod
    def of(cls, setup: HybridSetup, trace: Trace) -> Self:
        sizes = setup.page_tokens, setup.block_tokens, setup.unit_tokens
        return cls(*sizes, setup.step_tokens, id_tokens(trace), setup.has_states, setup.points)

    def known_tokens(self, input_tokens: int) -> int:
        """A trace can't show that the next turn shares a prompt's last, partial block.

        A point inside that block would never be hit, so the prompt counts as ending just after
        its last whole one.
        """
        return min(input_tokens, input_tokens - input_tokens % self.id_tokens + 1)

    def last_hit(self, input_tokens: int) -> int:
        """The deepest that the same prompt can hit: its last token must be run."""
        return self.in_units(max(self.known_tokens(input_tokens) - 1, 0))

    def prompt_end(self, input_tokens: int) -> int:
        return self.in_blocks(self.known_tokens(input_tokens))

    def next_after(self, after: int, resume: Row, input_tokens: int, answer_end: int) -> int:
        """A request's next mark. `answer_end` is how many tokens of it are cached, at its end."""
        rules, junction = self.rules, self.in_blocks(resume.junction_tokens)
        junction *= junction > resume.hit_tokens
        prompt_end, answer = self.prompt_end(input_tokens), 0
        if rules.answer_tokens and answer_end - answer_end % rules.answer_tokens > input_tokens:
            answer = answer_end - answer_end % rules.answer_tokens
            prompt_end *= not rules.replaces_earlier
        last_hit = self.last_hit(input_tokens)
        mark = self.next_periodic(max(after, resume.hit_tokens), resume.hit_tokens, junction)
        mark = mark if mark <= last_hit else _NEVER
        last_hit *= rules.before_last_token
        for other in (resume.hit_tokens, junction, last_hit, prompt_end, answer):
            mark = other if after < other < mark else mark
        return mark

    def next_periodic(self, after: int, hit: int, junction: int) -> int:
        step_tokens = max(self.in_blocks(self.step_tokens), self.block_tokens)
        if self.rules.at_step_ends:  # a junction takes the place of its step's end
            mark = after + step_tokens - (after - hit) % step_tokens
            return mark + step_tokens * (mark - step_tokens < junction < mark)
        interval, start = self.rules.retention_tokens, max(hit, junction)
        if not interval:
            return _NEVER
        # A state exists only at the end of a step, and a block before it.
        mark = after + interval - after % interval
        for _ in range(step_tokens // self.block_tokens):
            if not self.has_states or (start - mark) % step_tokens <= self.block_tokens:
                return mark
            mark += interval
        return _NEVER

    def in_units(self, tokens: int) -> int:
        return tokens - tokens % self.unit_tokens

    def in_blocks(self, tokens: int) -> int:
        return tokens - tokens % self.block_tokens
