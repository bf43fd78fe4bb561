"""An option has one check, whether it comes from the command line, a config file or Python."""

import dataclasses

import msgspec
import pytest

import kvtune as api
from kvtune.commands.shaping import ShapingOptions
from kvtune.commands.source import ReadingOptions, TraceSource

REQUIRED = {
    "analyze": {},
    "replay": {"policy": "lru", "capacity": "1blocks"},
    "recommend": {"model": "llama-3.1-8b"},
    "simulate": {"model": "llama-3.1-8b"},
    "validate": {"plan": "absent.json"},
    "retention": {},
    "synth": {"output": "-"},
}
SHARES = "a share, at least 0 and at most 1"
SHARES_ABOVE_0 = "a share, above 0 and at most 1"
SHARES_BELOW_1 = "a share, at least 0 and below 1"


@pytest.mark.parametrize(
    ("command", "name", "value", "words"),
    [
        ("analyze", "sample", 0, SHARES_ABOVE_0),
        ("analyze", "block_size", 0, "at least 1"),
        ("analyze", "tp", 0, "is 0, but must be at least 1"),
        ("replay", "warmup", 1, SHARES_BELOW_1),
        ("replay", "hit_rule", "prefx", "Did you mean 'prefix'?"),
        ("recommend", "min_gain", 5, f"is 5, but must be {SHARES}. For 5%, write 0.05."),
        ("recommend", "min_hit_ratio", 60, "For 60%, write 0.6."),
        ("recommend", "max_regret", -0.1, SHARES),
        ("recommend", "max_regression", float("nan"), "is nan"),
        ("recommend", "target_hit_ratio", 0, SHARES_ABOVE_0),
        ("recommend", "utilization", 50, "For 50%, write 0.5."),
        ("recommend", "utilization", 0, "at least 0.001"),
        ("recommend", "gpu_price", float("inf"), "is inf"),
        ("recommend", "replicas", 1025, "at most 1,024"),
        ("simulate", "replicas", 1025, "at most 1,024"),
        ("simulate", "watermark", 1, SHARES_BELOW_1),
        ("simulate", "admission_limit", 0, "above 0"),
        ("validate", "start", 1, SHARES_BELOW_1),
        ("validate", "repeats", 1, "at least 2"),
        ("retention", "max_quality_loss", 1.5, SHARES),
        ("synth", "one_off_share", 1.5, SHARES),
        ("synth", "requests", 10**12, "at most 20,000,000"),
        ("synth", "requests_per_s", 0, "at least 0.001"),
        ("synth", "block_size", 0, "at least 1"),
        ("synth", "seed", -1, "at least 0"),
    ],
)
def test_a_bad_value_gets_the_same_error_everywhere(
    kvtune, letters, tmp_path, command, name, value, words
):
    trace, flag = letters("AB"), f"--{name.replace('_', '-')}"
    options = REQUIRED[command] | {name: value}

    def from_python():
        if command == "synth":
            return api.synthesize("chat", **options)
        if command == "retention":
            return api.measure_retention(**options)
        if name in ("sample", "block_size"):
            return api.load(trace, **options)
        return getattr(api.load(trace), command)(**options)

    with pytest.raises(api.InputError) as raised:
        from_python()
    message = str(raised.value)
    assert message.startswith(flag)
    assert words in message

    argument = {"synth": "chat", "retention": ""}.get(command, trace)
    required = " ".join(f"--{key} {text}" for key, text in REQUIRED[command].items())
    typed = kvtune(command, argument, required, f"{flag}={value}")
    assert (typed.code, typed.err) == (2, f"error: {message}\n")
    config = tmp_path / "kvtune.toml"
    config.write_text(f"{name} = {value!r}")
    configured = kvtune(command, argument, required, "--config", config)
    assert configured.err == f"error: {config}: {message.replace(flag, name, 1)}\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("analyze", "TRACE is missing"),
        ("recommend t", "--model is missing"),
        ("simulate t", "Add --model, or --plan"),
        ("recommend - --model m --baseline -", "only one input can be standard input"),
        ("simulate t --plan - --calibration -", "only one input can be standard input"),
        ("validate - --plan -", "only one input can be standard input"),
        ("synth chat -o - --json", "both write to standard output"),
    ],
)
def test_inputs_that_are_missing_or_clash(kvtune, options, words):
    run = kvtune(options)
    assert (run.code, words in run.err) == (2, True)


def test_a_switch_can_be_turned_off(kvtune, letters):
    def setting(flag):
        run = kvtune("simulate", letters("AB"), "--model llama-3.1-8b --json", flag)
        return run.document["settings"]["reserve_full_isl"]

    assert [setting(""), setting("--no-reserve-full-isl")] == [True, False]


@pytest.mark.parametrize(
    "options",
    [
        ReadingOptions(id_scope="file", columns={"time": "at"}, block_size=4),
        ShapingOptions(until="60s", only_tenant=[7], rate=2),
    ],
)
def test_reading_and_shaping_can_be_stored(options):
    assert msgspec.json.decode(msgspec.json.encode(options), type=type(options)) == options


def test_other_shaping_starts_from_the_trace_as_read(letters):
    path = letters("ABCDEF")
    source = TraceSource.from_values({"traces": path, "rate": 2}).kept_in_memory()
    path.unlink()
    cut = dataclasses.replace(source, shaping=dataclasses.replace(source.shaping, until="2s"))
    assert cut.load().arrival_s.tolist() == [0, 0.5]
