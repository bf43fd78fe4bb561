"""A real SGLang server on a CPU, whose model is one small layer without attention."""

import json
import os
import subprocess
import tomllib

from tests.support.servers import (
    CONTEXT_TOKENS,
    PYTHON,
    QUIET,
    ROOT,
    VOCABULARY,
    call,
    running,
    write_tokenizer,
)

CPU_FLAGS = (
    *("--device", "cpu", "--load-format", "dummy", "--attention-backend", "torch_native"),
    *("--sampling-backend", "pytorch", "--grammar-backend", "none", "--skip-server-warmup"),
)


def write_model(folder):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT_TOKENS,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "hidden_size": 64,
        "intermediate_size": 64,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def write_entry_points(folder):
    """What installing kvtune would tell SGLang."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    info = folder / "kvtune-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: kvtune\nVersion: 0\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    return folder


def sglang_environment(folder):
    paths = [ROOT / "tests/servers/sglang_stubs", ROOT, write_entry_points(folder / "site")]
    own = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "SGLANG_HOST_IP": "127.0.0.1",  # or it finds its address by way of a public DNS server
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_CPU_OMP_THREADS_BIND": "0|0",  # or each rank needs a NUMA node of its own
        "SGLANG_CACHE_DIR": str(folder / "cache"),
        "TORCHDYNAMO_DISABLE": "1",
    }
    return os.environ | QUIET | own


def sglang_server(folder, pool_tokens, flags=(), variables=()):
    """Its output goes to sglang.log in `folder`."""
    command = [PYTHON, "-m", "sglang.launch_server", "--model-path", write_model(folder / "model")]
    command += [*flags, *CPU_FLAGS, "--max-total-tokens", pool_tokens]
    return running(command, sglang_environment(folder) | dict(variables), folder / "sglang.log")


def complete(url, prompt, output_tokens=1, **options):
    """Return the tokens that were served from the cache. It needs --enable-cache-report."""
    body = {"model": "stub", "prompt": prompt, "max_tokens": output_tokens, "ignore_eos": True}
    usage = json.loads(call(f"{url}/v1/completions", body | options))["usage"]
    return (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)


def parse_flags(folder, cases):
    """What SGLang makes of each pair of flags and whether to resolve them, in one process."""
    common = ["--model-path", str(write_model(folder / "model")), *CPU_FLAGS]
    done = subprocess.run(
        [PYTHON, "-m", "parse_flags"],
        input=json.dumps([(common + flags, resolves) for flags, resolves in cases]),
        env=sglang_environment(folder),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"SGLang failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])
