from pathlib import Path

from kvtune.commands.extras import require_extra
from kvtune.commands.hardware import DEFAULT_GPU
from kvtune.commands.options import FileUse, Options, Texts, option, share
from kvtune.commands.parsing import parsed_list
from kvtune.commands.progress import SILENT, Progress
from kvtune.gpu.options import Device
from kvtune.records.retention import Retention
from kvtune.retention.request import DEFAULT_MODEL, METHOD_NAMES, Budget, Method, Request

_DEFAULT_BUDGET = "0.2"


class RetentionOptions(Options):
    LEADING = "model method budget max_quality_loss text target_model details json"

    model: str = option(
        "HF_MODEL", "A Hugging Face id or a folder.", file=FileUse.INPUT, default=DEFAULT_MODEL
    )
    method: Texts = option("METHOD", f"{', '.join(METHOD_NAMES)}, or like h2o+int8.", usual="each")
    budget: Texts = option(
        "SHARE", "Of the text, or like 256tokens.", usual=_DEFAULT_BUDGET, number_as_text=True
    )
    max_quality_loss: float | None = share(
        "Exit 1 if no method stays within it.", usual="0.05, no gate"
    )
    text: str | None = option("FILE", "To measure on.", usual="a bundled essay", file=FileUse.INPUT)
    tokens: int = option("N", "The most of the text to read.", at_least=1, default=1024)
    chunk_tokens: int = option("N", "Read between two evictions.", at_least=1, default=32)
    recall_prompts: int = option(
        "N", "Each has ten planted facts.", at_least=0, at_most=1000, default=3
    )
    seed: int = option("N", "Of facts and of random.", at_least=0, below=2**63, default=0)
    device: Device | None = option("", "To measure on.", usual="cuda if there is one")
    target_model: str = option(
        "M", "The model to work out the savings for.", file=FileUse.INPUT, default="llama-3.1-8b"
    )
    gpu: str = option("NAME", "That the target runs on.", default=DEFAULT_GPU)
    tp: int = option("N", "GPUs of the target.", at_least=1, default=1)
    context_tokens: int = option(
        "N", "Of a request to the target.", at_least=1, at_most=10**9, default=8192
    )


def retention(options: RetentionOptions, progress: Progress = SILENT) -> Retention:
    """Measure what dropping or quantizing KV costs a real model in quality.

    kvtune retention --method sinks,h2o,int8 --max-quality-loss 0.05
    """
    from kvtune.models.catalog import load_model
    from kvtune.models.gpus import load_gpu
    from kvtune.models.replica import Replica

    request = Request(
        parsed_list("--method", options.method or METHOD_NAMES, Method.parse),
        parsed_list("--budget", options.budget or [_DEFAULT_BUDGET], Budget.parse),
        options.tokens,
        options.chunk_tokens,
        options.recall_prompts,
        options.seed,
    )
    replica = Replica(load_model(options.target_model), load_gpu(options.gpu), options.tp)
    hbm_bytes = replica.hbm_for_kv_bytes()
    require_extra("retention", "retention", ("torch", "transformers"))
    from kvtune.retention.advice import Target, advise
    from kvtune.retention.measure import Experiment, read_text
    from kvtune.retention.model import LanguageModel

    content = read_text(None if options.text is None else Path(options.text))
    target = Target(replica, hbm_bytes, options.context_tokens, options.max_quality_loss)
    with progress.bar("Measuring") as bar:
        experiment = Experiment(LanguageModel.load(options.model, options.device), content, request)
        return advise(experiment, target, {"model": options.model, "text": options.text}, bar.set)
