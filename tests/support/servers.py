"""Start real servers whose GPU is stubbed out, on loopback and with usage statistics off."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from kvtune.models.step_time import GRAPH_TOKENS
from kvtune.sim.step_cost import StepCost

ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("KVTUNE_ENGINES_PYTHON")
VOCABULARY = 49_152
CONTEXT_TOKENS = 131_072
START_S = 600
QUIET = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}

# The KV of three presets, by hand: heads, head size and layers.
_DELTA_NET_BYTES = 2 * (3 * (2 * 16 * 128 + 32 * 128) + 32 * 128 * 128)
SHAPES = {
    "llama-3.1-8b": (8, 128, [{}] * 32),
    "gpt-oss-120b": (8, 64, [{"window": 128}, {}] * 18),
    "qwen3-next-80b-a3b": (2, 256, [*[{"state_bytes": _DELTA_NET_BYTES}] * 3, {}] * 12),
}


def write_model(folder, preset):
    """A checkpoint without weights, whose KV has the shape of `preset`."""
    kv_heads, head_size, layers = SHAPES[preset]
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT_TOKENS,
        "num_hidden_layers": len(layers),
        "num_attention_heads": 32,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "hidden_size": 32 * head_size,
        "stub_layers": layers,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder):
    """Token n is the word `tn`."""
    tokenizer = Tokenizer(models.WordLevel({f"t{n}": n for n in range(VOCABULARY)}, "t0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "t0", "eos_token": "t2"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_step_times(path, cost, step_tokens=16_384, slot_load_s=0.0):
    """Give the stub kvtune's own step times, so that only scheduling and caching are compared."""
    tables = StepCost.of(cost, step_tokens, CONTEXT_TOKENS)
    np.savez(path, graph_tokens=GRAPH_TOKENS, slot_load_s=slot_load_s, **tables._asdict())
    return {"STUB_STEP_TIMES": str(path)}


def vllm_environment(folder, kv_bytes, variables):
    own = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/servers/stubs"), str(ROOT)]),
        "STUB_KV_BYTES": str(kv_bytes),
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",
        "VLLM_CACHE_ROOT": str(Path(PYTHON).parents[1] / "vllm-cache"),
        "VLLM_CONFIG_ROOT": str(folder),
        "VLLM_SERVER_DEV_MODE": "1",
    }
    return os.environ | QUIET | own | dict(variables)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def call(url, body=None):
    """GET, or POST a JSON body. Return the answer's text."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


@contextmanager
def running(command, environment, log_path):
    """Yield a server's URL once it is healthy. On leaving, stop it as an operator would."""
    port = free_port()
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    url, deadline_s = f"http://127.0.0.1:{port}", time.monotonic() + START_S
    with log_path.open("w") as log:
        server = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        while not _is_healthy(url):
            if server.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"The server didn't start:\n{log_path.read_text()[-6000:]}")
            time.sleep(0.5)
        yield url
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def _is_healthy(url):
    with suppress(OSError):
        call(f"{url}/health")
        return True
    return False


def vllm_server(folder, preset, kv_bytes, flags=(), variables=()):
    """`vllm serve` with a pool of `kv_bytes`. Its output goes to vllm.log in `folder`."""
    model = write_model(folder / "model", preset)
    command = [Path(PYTHON).with_name("vllm"), "serve", model, *flags]
    return running(command, vllm_environment(folder, kv_bytes, variables), folder / "vllm.log")


def run_in_vllm(folder, module, arguments, preset, kv_bytes, flags=(), variables=()):
    """Run a script of the stubs' folder, which ends its arguments with vLLM's own."""
    model = write_model(folder / "model", preset)
    command = [PYTHON, "-m", module, *arguments, model, *flags]
    environment = vllm_environment(folder, kv_bytes, variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"vLLM failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


def serve_on_virtual_clock(
    folder, trace, *server, one_at_a_time=False, last_turns=(), module="virtual_clock"
):
    """What vLLM's engine core does with `trace`. `server` is as for `vllm_server`."""
    tree, blocks = trace.tree, []
    for run, count in zip(trace.last_run, trace.prompt_blocks, strict=True):
        path = [np.zeros(0, np.int64)]
        while run >= 0:
            path.append(np.arange(tree.first_block[run], tree.first_block[run + 1]))
            run = tree.parent[run]
        blocks.append(np.concatenate(path[::-1])[:count])
    load, served = folder / "load.npz", folder / "served.npz"
    columns = ("arrival_s", "input_tokens", "output_tokens", "block_tokens")
    np.savez(
        load,
        blocks=np.concatenate(blocks),
        first_block=np.append(0, trace.prompt_blocks.cumsum()),
        one_at_a_time=one_at_a_time,
        last_turns=last_turns,
        **{name: getattr(trace, name) for name in columns},
    )
    run_in_vllm(folder, module, [load, served], *server)
    return dict(np.load(served))
