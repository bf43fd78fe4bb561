"""What the conversations of each workload send, and how long they wait between requests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from kvtune.traces.synth.draws import LogNormal, Uniforms, Zipf
from kvtune.traces.synth.prompts import EMPTY, Prompt, PromptTree

DECODE_MS_PER_TOKEN = 20


class Turn(NamedTuple):
    """One request, and the pause between the end of its answer and the next request."""

    prompt: Prompt
    output_tokens: int
    pause_ms: int = 0

    @property
    def gap_ms(self) -> int:
        return self.output_tokens * DECODE_MS_PER_TOKEN + self.pause_ms


class Script(ABC):
    """Writes the prompts of one trace into `prompts`."""

    TURNS: ClassVar[LogNormal]
    SYSTEM_PROMPTS: ClassVar[Zipf]
    SYSTEM_TOKENS: ClassVar[LogNormal]
    MESSAGE_TOKENS: ClassVar[LogNormal]
    OUTPUT_TOKENS: ClassVar[LogNormal]
    ONE_OFF_TOKENS: ClassVar[LogNormal]
    THINK_MS: ClassVar[LogNormal] = LogNormal(30_000, 1.1, 1_800_000)

    def __init__(self, uniforms: Uniforms) -> None:
        self.prompts = PromptTree()
        self._uniforms = uniforms
        self._system_prompts: dict[int, Prompt] = {}

    @abstractmethod
    def conversation(self) -> Iterator[Turn]:
        """Yield the requests of a new conversation, as many as one draw from TURNS."""

    def one_off(self) -> Iterator[Turn]:
        """Yield a single request that shares nothing with any other."""
        prompt = self.prompts.fork(EMPTY, self._draw(self.ONE_OFF_TOKENS))
        yield Turn(prompt, self._draw(self.OUTPUT_TOKENS))

    def _dialogue(self, prefix: Prompt) -> Iterator[Turn]:
        """Yield turns that each add the last answer and a new message to the last prompt."""
        history = self.prompts.fork(prefix, 0)
        for _ in range(self._draw(self.TURNS)):
            prompt = history.extended(self._draw(self.MESSAGE_TOKENS))
            output_tokens = self._draw(self.OUTPUT_TOKENS)
            yield Turn(prompt, output_tokens, self._draw(self.THINK_MS))
            history = prompt.extended(output_tokens)

    def _system_prompt(self) -> Prompt:
        rank = self._draw(self.SYSTEM_PROMPTS)
        if rank not in self._system_prompts:
            self._system_prompts[rank] = self.prompts.fork(EMPTY, self._draw(self.SYSTEM_TOKENS))
        return self._system_prompts[rank]

    def _draw(self, distribution: LogNormal | Zipf) -> int:
        return distribution.draw(self._uniforms)


class Chat(Script):
    TURNS = LogNormal(3, 1.0, 60)
    SYSTEM_PROMPTS = Zipf(20, 1.2)
    SYSTEM_TOKENS = LogNormal(500, 0.7, 4000)
    MESSAGE_TOKENS = LogNormal(200, 1.5, 16_000)
    OUTPUT_TOKENS = LogNormal(300, 0.8, 4000)
    ONE_OFF_TOKENS = LogNormal(1500, 1.2, 32_000)

    def conversation(self) -> Iterator[Turn]:
        return self._dialogue(self._system_prompt())


class Agent(Script):
    TURNS = LogNormal(6, 1.1, 400)
    SYSTEM_PROMPTS = Zipf(40, 1.1)
    SYSTEM_TOKENS = LogNormal(4000, 0.3, 16_000)
    MESSAGE_TOKENS = LogNormal(1100, 1.25, 24_000)
    OUTPUT_TOKENS = LogNormal(200, 1.0, 8000)
    ONE_OFF_TOKENS = LogNormal(4000, 1.0, 64_000)
    SUMMARY_TOKENS = LogNormal(2500, 0.4, 8000)
    TOOL_MS = LogNormal(2500, 1.3, 600_000)
    WAIT_FOR_USER_SHARE = 0.12
    CONTEXT_LIMIT_TOKENS = 64_000

    def conversation(self) -> Iterator[Turn]:
        system_prompt = self._system_prompt()
        history = self.prompts.fork(system_prompt, 0)
        for _ in range(self._draw(self.TURNS)):
            message_tokens = self._draw(self.MESSAGE_TOKENS)
            if history.tokens + message_tokens > self.CONTEXT_LIMIT_TOKENS:
                history = self.prompts.fork(system_prompt, self._draw(self.SUMMARY_TOKENS))
            prompt = history.extended(message_tokens)
            output_tokens = self._draw(self.OUTPUT_TOKENS)
            waits_for_user = next(self._uniforms) < self.WAIT_FOR_USER_SHARE
            pause_ms = self._draw(self.THINK_MS if waits_for_user else self.TOOL_MS)
            yield Turn(prompt, output_tokens, pause_ms)
            history = prompt.extended(output_tokens)


class Rag(Script):
    TURNS = LogNormal(0.7, 0.7, 8)
    SYSTEM_PROMPTS = Zipf(3, 2.0)
    SYSTEM_TOKENS = LogNormal(400, 0.4, 2000)
    MESSAGE_TOKENS = LogNormal(50, 0.8, 2000)
    OUTPUT_TOKENS = LogNormal(220, 0.7, 2000)
    ONE_OFF_TOKENS = LogNormal(3000, 0.9, 32_000)
    TOPICS = Zipf(2000, 1.0)
    DOCUMENTS_OF_TOPIC = Zipf(8, 1.5)
    RETRIEVALS = LogNormal(5, 0.4, 12)
    DOCUMENT_TOKENS = LogNormal(1000, 0.7, 8000)

    def __init__(self, uniforms: Uniforms) -> None:
        super().__init__(uniforms)
        self._document_tokens: dict[tuple[int, int], int] = {}
        self._continuations: dict[tuple[Prompt, tuple[int, int]], Prompt] = {}

    def conversation(self) -> Iterator[Turn]:
        context = self._system_prompt()
        topic = self._draw(self.TOPICS)
        ranks = {self._draw(self.DOCUMENTS_OF_TOPIC) for _ in range(self._draw(self.RETRIEVALS))}
        for rank in sorted(ranks):
            context = self._with_document(context, (topic, rank))
        return self._dialogue(context)

    def _with_document(self, context: Prompt, document: tuple[int, int]) -> Prompt:
        """Append a document. Its blocks are shared only where all before it is the same."""
        if document not in self._document_tokens:
            self._document_tokens[document] = self._draw(self.DOCUMENT_TOKENS)
        key = (context, document)
        if key not in self._continuations:
            self._continuations[key] = self.prompts.fork(context, self._document_tokens[document])
        return self._continuations[key]


class SharedPrefix(Script):
    TURNS = LogNormal(1, 1.0, most=1)
    SYSTEM_PROMPTS = Zipf(80, 0.7)
    SYSTEM_TOKENS = LogNormal(5000, 0.4, 16_000)
    MESSAGE_TOKENS = LogNormal(120, 0.8, 2000)
    OUTPUT_TOKENS = LogNormal(150, 0.8, 2000)
    ONE_OFF_TOKENS = LogNormal(12_000, 0.5, 48_000)

    def conversation(self) -> Iterator[Turn]:
        return self._dialogue(self._system_prompt())


SCRIPTS: dict[str, type[Script]] = {
    "chat": Chat,
    "agent": Agent,
    "rag": Rag,
    "shared-prefix": SharedPrefix,
}
