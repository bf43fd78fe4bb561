from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from kvtune.cli.console import progress_bar
from kvtune.cli.extras import require_extra
from kvtune.cli.options import parsed_list
from kvtune.cli.output import OutputOptions
from kvtune.errors import InputError
from kvtune.gpu.options import Device
from kvtune.retention.request import DEFAULT_MODEL, METHOD_NAMES, Budget, Method, Request


def retention(
    *,
    model: Annotated[
        str, Option("--model", metavar="HF_MODEL", help="A Hugging Face id or a folder.")
    ] = DEFAULT_MODEL,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="METHOD",
            help=f"{', '.join(METHOD_NAMES)}, or like h2o+int8. [default: each]",
        ),
    ] = None,
    budget: Annotated[
        list[str] | None,
        Option(metavar="SHARE", help="Of the text, or like 256tokens. [default: 0.2]"),
    ] = None,
    max_quality_loss: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="Exit 1 if no method stays within it. [default: 0.05, no gate]"
        ),
    ] = None,
    text: Annotated[
        Path | None, Option(metavar="FILE", help="To measure on. [default: a bundled essay]")
    ] = None,
    tokens: Annotated[int, Option(min=1, metavar="N", help="The most of it to read.")] = 1024,
    chunk_tokens: Annotated[
        int, Option(min=1, metavar="N", help="Read between two evictions.")
    ] = 32,
    recall_prompts: Annotated[
        int, Option(min=0, max=1000, metavar="N", help="Each has ten planted facts.")
    ] = 3,
    seed: Annotated[
        int, Option(min=0, max=2**63 - 1, metavar="N", help="Of facts and of random.")
    ] = 0,
    device: Annotated[Device | None, Option(help="[default: cuda if there is a GPU]")] = None,
    target_model: Annotated[
        str, Option(metavar="M", help="The model to work out the savings for.")
    ] = "llama-3.1-8b",
    gpu: Annotated[str, Option(metavar="NAME", help="That the target runs on.")] = "h100",
    tp: Annotated[int, Option(min=1, metavar="N", help="GPUs of the target.")] = 1,
    context_tokens: Annotated[
        int, Option(min=1, max=10**9, metavar="N", help="Of a request to the target.")
    ] = 8192,
    output: OutputOptions,
) -> None:
    """Measure what dropping or quantizing KV costs a real model in quality.

    \b
    Example:
      kvtune retention --method sinks,h2o,int8 --max-quality-loss 0.05
    """
    from kvtune.models.catalog import load_model
    from kvtune.models.gpus import load_gpu
    from kvtune.models.replica import Replica

    methods = parsed_list("--method", method or list(METHOD_NAMES), Method.parse)
    budgets = parsed_list("--budget", budget or ["0.2"], Budget.parse)
    if max_quality_loss is not None and not 0 <= max_quality_loss <= 1:
        raise InputError(f"--max-quality-loss is {max_quality_loss:g}, but is a share, like 0.05.")
    replica = Replica(load_model(target_model), load_gpu(gpu), tp)
    hbm_bytes = replica.hbm_for_kv_bytes()
    require_extra("retention", "retention", ("torch", "transformers"))
    from kvtune.reports.pages.retention import retention_page
    from kvtune.retention.advice import Target, advise
    from kvtune.retention.measure import Experiment, read_text
    from kvtune.retention.model import LanguageModel

    content = read_text(text)
    request = Request(methods, budgets, tokens, chunk_tokens, recall_prompts, seed)
    target = Target(replica, hbm_bytes, context_tokens, max_quality_loss)
    with progress_bar("Measuring") as bar:
        experiment = Experiment(LanguageModel.load(model, device), content, request)
        report = advise(
            experiment, target, {"model": model, "text": str(text) if text else None}, bar.set
        )
    output.emit(report, retention_page(report))
    if not all(gate.passed for gate in report.gates):
        raise Exit(1)
