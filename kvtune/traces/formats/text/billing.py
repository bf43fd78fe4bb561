"""What Claude Code's billing header, which vLLM drops, would cost in an engine that keeps it."""


class BillingHeaders:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._requests = 0
        self._tokens_after_new_header = 0
        self._all_tokens = 0

    def note(self, header: str | None, input_tokens: int) -> None:
        self._all_tokens += input_tokens
        if header is None:
            return
        self._requests += 1
        if hash(header) not in self._seen:
            self._seen.add(hash(header))
            self._tokens_after_new_header += input_tokens

    def warning(self) -> str | None:
        if not self._requests:
            return None
        return (
            f"The x-anthropic-billing-header was dropped from {self._requests:,} prompts, as vLLM "
            f"drops it. SGLang keeps it. There the {len(self._seen):,} prompts with a new one, "
            f"{self._tokens_after_new_header / self._all_tokens:.0%} of all input tokens, would "
            "miss from the system prompt on, unless clients set CLAUDE_CODE_ATTRIBUTION_HEADER=0."
        )
