import pytest
from jsonschema import Draft202012Validator

from kvtune.cli.table import COMMANDS
from kvtune.commands.schema import DOCUMENTS
from tests.support.tiny_model import save_tiny_model

PLAN = "chat.jsonl --model llama-3.1-8b --hbm 100blocks --dram 200blocks"
RUNS = {
    "analyze": ["chat.jsonl", "chat.jsonl --model llama-3.1-8b"],
    "explain": ["chat.jsonl --max-changed-prefix 0.5", f"{PLAN} --replicas 2 --router random"],
    "replay": ["chat.jsonl --policy lru,belady --capacity 50blocks"],
    "recommend": [PLAN, f"{PLAN} --ssd 900blocks --running dram=vllm-offload-arc --max-regret 0"],
    "validate": ["chat.jsonl --plan plan.json --device cpu --requests 20"],
    "simulate": [f"{PLAN} --replicas 2 --router random --rate 900 --ttft-target 1s"],
    "size": [f"{PLAN} --tp 1 --slo ttft-p50={goal} --gpu-price 1" for goal in ("1s", "1ms")],
    "retention": ["--model tiny --method h2o+int4,fp8 --tokens 1000 --recall-prompts 1"],
    "ingest": ["chat.jsonl -o chat.parquet"],
    "synth": ["rag -o rag.jsonl --requests 20"],
    "list": ["policies", "models", "gpus", "formats", "workloads"],
}


def closed(schema):
    """The published schema lets later versions add keys. This one must describe all it writes."""
    for record in (schema, *schema["$defs"].values()):
        if "properties" in record:
            record["additionalProperties"] = False
    return Draft202012Validator(schema)


def test_every_reporting_command_has_a_schema_and_a_run_here():
    reporting = {name for name, command in COMMANDS.items() if "json" in command.options}
    assert reporting == set(DOCUMENTS) == set(RUNS)


@pytest.mark.parametrize(("command", "options"), [(c, o) for c in RUNS for o in RUNS[c]])
def test_real_output_fits_its_schema(kvtune, tmp_path, monkeypatch, command, options):
    monkeypatch.chdir(tmp_path)
    kvtune("synth chat -o chat.jsonl --requests 200 --block-size 256")
    if "plan.json" in options:
        (tmp_path / "plan.json").write_text(kvtune("recommend", PLAN, "--json").out)
    if command == "retention":
        save_tiny_model(tmp_path / "tiny")
    schema = kvtune("schema", command).document
    Draft202012Validator.check_schema(schema)
    assert schema["description"]
    closed(schema).validate(kvtune(command, options, "--json").document)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda document: document.pop("schema_version"),
        lambda document: document.update(command="analyze"),
        lambda document: document["trace"].update(requests="2"),
        lambda document: document["results"][0].update(token_hit_ratio=None),
    ],
)
def test_a_wrong_document_is_refused_and_a_later_one_is_not(kvtune, letters, spoil):
    validator = Draft202012Validator(kvtune("schema replay").document)
    document = kvtune("replay", letters("AA"), "--policy lru --capacity 1blocks --json").document
    assert validator.is_valid(document | {"added_later": 1})
    spoil(document)
    assert not validator.is_valid(document)


def test_an_unknown_command_gets_a_suggestion(kvtune):
    run = kvtune("schema recomend")
    assert (run.code, run.out) == (2, "")
    assert "Did you mean 'recommend'?" in run.err
