"""The registry of trace formats. A new format is one module here and one line below."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kvtune.traces.formats.base.reader import Reader


@dataclass(frozen=True)
class Format:
    """A format, whose module of the same name is imported only to read a trace."""

    name: str
    summary: str

    def reader(self) -> "type[Reader]":
        reader: type[Reader] = import_module(f"{__name__}.{self.name}").READER
        return reader


# Detection takes the first that recognizes a file, so a dialect goes above its parent format.
_REGISTERED = (
    Format("recording", "What kvtune's recorder writes inside vLLM"),
    Format("lcp", "libCacheSim's binary prefix traces"),
    Format("sglang", "SGLang's request log, alone or among the server's other output"),
    Format("freeinference", "FreeInference agent sessions, one per line"),
    Format("weka", "WEKA (kv-cache-tester) agent sessions, one per file or per line"),
    Format("dynamo", "Dynamo request traces"),
    Format("lmcache", "LMCache lookup-hash logs"),
    Format("bailian", "Qwen-Bailian JSONL, and libCacheSim's extension of it"),
    Format("ragpulse", "RAGPulse: a folder with the trace and its tables of segment lengths"),
    Format("tracelab", "TraceLab coding-agent rounds: lengths only"),
    Format("otel", "OpenTelemetry GenAI spans with their messages"),
    Format("langfuse", "Langfuse observations with their input"),
    Format("litellm", "LiteLLM logs with their messages"),
    Format("sharegpt", "ShareGPT conversations"),
    Format("openai", "OpenAI chat or batch JSONL, and rows of text or token ids"),
    Format("mooncake", "Mooncake JSONL: timestamp, input_length, output_length and hash_ids"),
    Format("azure", "Azure LLM inference CSV: lengths only"),
    Format("burstgpt", "BurstGPT CSV: lengths only"),
    Format("table", "Any CSV, JSONL or Parquet table, through --column"),
)
FORMATS: dict[str, Format] = {entry.name: entry for entry in _REGISTERED}
