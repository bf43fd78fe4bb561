"""The methods against transformers' own attention, brute force and hand arithmetic."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM

from kvtune.retention.cache import LayerCache
from kvtune.retention.eviction import EVICTION_CLASSES
from kvtune.retention.fluency import fluency_of, read_through
from kvtune.retention.model import ARCHITECTURES, LanguageModel
from kvtune.retention.request import EVICTIONS, Method
from kvtune.retention.storage import stores_for
from tests.support.tiny_model import HEAD_SIZE, KV_HEADS, save_tiny_model

IDS = torch.randint(256, (2, 50), generator=torch.Generator().manual_seed(1))
EXTRAS = {
    "mistral": {"sliding_window": None},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


def pair(folder, **changes):
    source = save_tiny_model(folder, **changes)
    plain = AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    return LanguageModel.load(source, "cpu"), plain.requires_grad_(False)


def read(model, method, budget, chunk, ids=IDS):
    return read_through(model, ids, model.new_caches(Method.parse(method), budget, 0), chunk)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_budget_as_large_as_the_text_gives_the_models_logits(tmp_path, kind):
    model, plain = pair(tmp_path, kind=kind, **EXTRAS.get(kind, {}))
    for method in ("full", *EVICTIONS):
        ours = model.log_probabilities(read(model, method, 50, 7).hidden)
        torch.testing.assert_close(ours, plain(IDS).logits.log_softmax(-1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("method", "first"), [("window", 0), ("sinks", 4)])
def test_one_layer_acts_as_if_it_had_read_only_what_it_kept(tmp_path, method, first):
    model, plain = pair(tmp_path, layers=1)
    kept = torch.cat((IDS[:, :first], IDS[:, first - 13 :]), dim=1)  # 12, and the token itself
    ours = model.log_probabilities(read(model, method, 12, 1).hidden[:, -1])
    torch.testing.assert_close(ours, plain(kept).logits[:, -1].log_softmax(-1), atol=1e-4, rtol=0)


def test_the_measures_are_the_textbook_ones(tmp_path):
    model, plain = pair(tmp_path)
    ids = IDS[:1]
    full, cut = read(model, "full", 50, 9, ids), read(model, "window", 8, 9, ids)
    output = plain(ids, labels=ids, output_attentions=True)
    log_loss_nats = fluency_of(model, ids, full, full).log_loss_nats
    assert log_loss_nats.mean().item() == pytest.approx(output.loss.item(), rel=1e-4)
    on_first = torch.stack(output.attentions)[..., 4:, :4].sum(-1).mean().item()
    assert full.sink_attention_ratio == pytest.approx(on_first, rel=1e-4)
    theirs, ours = output.logits[0, :-1], plain.lm_head(cut.hidden[0, :-1])
    distributions = (torch.distributions.Categorical(logits=each) for each in (theirs, ours))
    fluency = fluency_of(model, ids, cut, full)
    expected = torch.distributions.kl_divergence(*distributions).double()
    torch.testing.assert_close(fluency.divergence_nats, expected, atol=1e-4, rtol=0)
    assert fluency.agrees.tolist() == (theirs.argmax(1) == ours.argmax(1)).tolist()


def brute_force(method, queries, keys, budget, chunk):
    """The positions that one KV head keeps. `queries` is [head, token, channel]."""
    kept, total = [], dict.fromkeys(range(len(keys)), 0.0)
    for start in range(0, len(keys), chunk):
        latest = dict.fromkeys(total, 0.0)
        for token in range(start, min(start + chunk, len(keys))):
            kept.append(token)
            for query in queries[:, token]:
                odds = [math.exp(query @ keys[other]) for other in kept]
                for other, odd in zip(kept, odds, strict=True):
                    total[other] += odd / sum(odds)
                    latest[other] += odd / sum(odds)
        score = total
        if method == "snapkv":
            near = {t: kept[max(n - 3, 0) : n + 4] for n, t in enumerate(kept)}
            score = {t: max(latest[other] for other in near[t]) for t in kept}
        older, recent = kept[: -(budget // 2)], kept[-(budget // 2) :]
        ranked = sorted(older, key=score.get, reverse=True)
        kept = sorted(ranked[: budget - len(recent)]) + recent
    return kept, score


def fill(method, budget, chunk, tokens, quantization=None):
    generator = torch.Generator().manual_seed(chunk)
    q, k, v = (torch.randn(2, heads, tokens, 8, generator=generator) for heads in (4, 2, 2))
    eviction = EVICTION_CLASSES[method](budget, generator) if method else None
    cache = LayerCache(stores_for(quantization, torch.float32), eviction, torch.zeros(4))
    for parts in zip(*(each.split(chunk, dim=2) for each in (q, k, v)), strict=True):
        cache.attend(*parts, scaling=1.0)
    return cache, q, k, v


@pytest.mark.parametrize("chunk", [1, 4, 13])
def test_h2o_keeps_what_brute_force_does(chunk):
    cache, q, k, _ = fill("h2o", 10, chunk, 40)
    for row in range(2):
        for head in range(2):
            kept, _ = brute_force("h2o", q[row, 2 * head : 2 * head + 2], k[row, head], 10, chunk)
            assert cache.positions[row, head].tolist() == kept
            assert torch.equal(cache.keys.read()[row, head], k[row, head, kept])
    assert not torch.equal(cache.positions[0, 0], cache.positions[0, 1])


def test_snapkv_keeps_what_brute_force_does_up_to_ties():
    cache, q, k, _ = fill("snapkv", 20, 30, 30)
    kept, score = brute_force("snapkv", q[0, :2], k[0, 0], 20, 30)
    ours = cache.positions[0, 0].tolist()
    assert ours[10:] == kept[10:]
    assert sorted(map(score.get, ours)) == pytest.approx(sorted(map(score.get, kept)))


@pytest.mark.parametrize("bits", [4, 8])
def test_integers_are_within_half_a_step_of_their_own_range(bits):
    cache, _, k, v = fill("h2o", 10, 16, 48, f"int{bits}")
    rows = cache.positions[..., None].expand(-1, -1, -1, 8)
    by_chunk = k.unflatten(2, (3, 16))
    key_range = (by_chunk.amax(3) - by_chunk.amin(3)).repeat_interleave(16, dim=2)
    value_range = (v.amax(3) - v.amin(3))[..., None].expand_as(v)
    for store, exact, span in ((cache.keys, k, key_range), (cache.values, v, value_range)):
        steps = (store.read() - exact.gather(2, rows)).abs() / span.gather(2, rows) * (2**bits - 1)
        assert 0.4 < steps.max() < 0.6


@pytest.mark.parametrize(
    ("method", "head_bytes"),
    [
        ("full", 48 * 2 * HEAD_SIZE * 4),
        ("h2o", 16 * 2 * HEAD_SIZE * 4),
        ("fp8", 48 * 2 * HEAD_SIZE),
        # Codes; a range for each value and a chunk number for each key; key ranges by chunk.
        ("int8", 48 * 2 * HEAD_SIZE + 48 * (4 + 2) + 3 * HEAD_SIZE * 4),
        ("window+int4", 16 * HEAD_SIZE + 16 * (4 + 2) + 1 * HEAD_SIZE * 4),
    ],
)
def test_bytes_are_those_of_the_tensors_held(tmp_path, method, head_bytes):
    model, _ = pair(tmp_path)
    assert read(model, method, 16, 16, IDS[:1, :48]).kv_bytes == 2 * KV_HEADS * head_bytes
