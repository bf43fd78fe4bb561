"""The SGLang plug-in without SGLang: its choices in a plain tree, and where it is refused."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.errors import InputError, MissingResourceError
from kvtune.live.prompts import Prompts
from kvtune.models.catalog import load_model
from kvtune.models.replica import Replica
from kvtune.plugins.core.settings import doubling_tokens
from kvtune.plugins.sglang import checks
from kvtune.plugins.sglang.pruner import Pruner
from kvtune.records.choices import EngineName
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.sglang_plans import POOL_PAGES, chat, deployed, predicted_ratio

PAGE = 16


@dataclass(eq=False)
class Node:
    key: tuple
    parent: object
    last_access_time: int = 0
    children: dict = field(default_factory=dict)
    is_locked: bool = False


@dataclass(eq=False)
class Request:
    rid: str
    origin_input_ids: list
    extra_key: object = None
    cache_salt: object = None
    output_ids: range = range(0)
    is_retracted: bool = False

    def finished(self):
        return not self.is_retracted

    @property
    def full_untruncated_fill_ids(self):
        return self.origin_input_ids


class Tree:
    """A node for each page."""

    def __init__(self, pages, doubling=1e4):
        self.root, self.leaves, self.free = Node((), None), set(), pages
        self.pruner = Pruner(pages, PAGE, doubling)

    def cut(self, leaf, pages):
        assert pages == 1
        assert not leaf.children
        assert not leaf.is_locked
        self.leaves.remove(leaf)
        del leaf.parent.children[leaf.key]
        self.free += 1
        self.relist(leaf.parent)
        return leaf.parent

    def relist(self, node):
        self.leaves.discard(node)
        if node.parent and not (node.children or node.is_locked):
            self.leaves.add(node)

    def free_up(self, pages):
        while self.free < pages and self.leaves:
            self.pruner.prune(pages - self.free, self.leaves, self.cut)

    def start(self, tokens, now_s=0.0, **namespace):
        request = Request(str(tokens[-1]), tokens, **namespace)
        self.pruner.note_arrival(request, now_s)
        path, node, hit_pages = [], self.root, 0
        for start in range(0, len(tokens) - PAGE + 1, PAGE):
            key = tuple(tokens[start : start + PAGE])
            hit_pages += key in node.children and start + PAGE < len(tokens)
            self.free -= key not in node.children
            node = node.children.setdefault(key, Node(key, node))
            node.is_locked = True
            self.relist(node)
            path.append(node)
        self.free_up(len(tokens) % PAGE > 0)
        return request, path, hit_pages * PAGE

    def release(self, request, path, is_told=True):
        for node in path:
            node.is_locked = False
            self.relist(node)
        if is_told:
            self.pruner.note_release(request, path[-1] if path else self.root)

    def serve(self, tokens, now_s=0.0, output_tokens=0):
        request, path, hit_tokens = self.start(tokens, now_s, output_ids=range(output_tokens))
        self.release(request, path)
        return hit_tokens

    def first_tokens(self):
        return {key[0] for key in self.root.children}


def test_it_hits_as_its_simulated_policy_does_and_more_than_lru():
    trace = chat(PAGE, requests=1500)
    deployment, engine = deployed(trace, "sglang-forecast")
    tree = Tree(POOL_PAGES, doubling_tokens(engine.launch(deployment.plan).environment))
    prompts = Prompts(trace)
    requests = enumerate(zip(trace.arrival_s, trace.output_tokens, strict=True))
    hits = [tree.serve(prompts.of(n).tolist(), *request) for n, request in requests]
    served = sum(hits) / trace.input_tokens.sum()
    assert served == pytest.approx(predicted_ratio(trace, "sglang-forecast"), abs=0.005)
    assert served > predicted_ratio(trace, "sglang-lru") + 0.02


def test_a_retracted_request_has_not_finished(monkeypatch):
    tree, finished = Tree(8), []
    monkeypatch.setattr(tree.pruner._evictor, "note_finish", lambda *call: finished.append(call))
    request, path, _ = tree.start([1] * PAGE, output_ids=range(3), is_retracted=True)
    tree.release(request, path)
    request.output_ids, request.is_retracted = range(9), False
    tree.release(request, path)
    assert finished == [(0, 9)]


def test_pages_in_use_are_passed_over_and_can_go_after_their_release():
    tree = Tree(8)
    tree.serve([1] * 4 * PAGE)
    request, path, _ = tree.start([1] * 2 * PAGE)
    tree.free_up(8)
    assert tree.free == 6
    tree.release(request, path)
    tree.free_up(8)
    assert tree.free == 8


def test_a_leaf_that_no_request_released_goes_first():
    tree = Tree(4)
    tree.serve([1] * 2 * PAGE)
    tree.release(*tree.start([2] * 2 * PAGE)[:2], is_told=False)
    tree.free_up(2)
    assert tree.first_tokens() == {1}


@pytest.mark.parametrize(("salt", "kept"), [(None, 1), ("other", 2)])
def test_what_a_queued_request_will_hit_goes_last(salt, kept):
    tree = Tree(4)
    for token in (1, 2):
        tree.serve([token] * 2 * PAGE)
    queued = Request("queued", [1] * 3 * PAGE, cache_salt=salt)
    tree.pruner.note_arrival(queued, 0.0)
    tree.free_up(2)
    assert tree.first_tokens() == {kept}


def context(page_size=64, is_hybrid_swa=False, **flags):
    arguments = dict.fromkeys(checks._REFUSED_SWITCHES, False)
    arguments |= {"dcp_size": 1, "disaggregation_mode": "null"} | flags
    return SimpleNamespace(
        server_args=SimpleNamespace(**arguments),
        params=SimpleNamespace(
            page_size=page_size, pp_size=1, attn_cp_size=1, eviction_policy="lru"
        ),
        is_hybrid_swa=is_hybrid_swa,
        is_hybrid_ssm=False,
        disable_radix_cache=False,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"page_size": 1}, "Add --page-size 64"),
        ({"is_hybrid_swa": True}, "windowed"),
        ({"enable_hierarchical_cache": True}, "with --enable-hierarchical-cache"),
        ({"disaggregation_mode": "prefill"}, "with --disaggregation-mode"),
    ],
)
def test_start_up_refuses_what_it_cannot_serve(settings, message):
    checks.check_settings(context())
    with pytest.raises(InputError, match=message):
        checks.check_settings(context(**settings))


def test_start_up_refuses_another_release(monkeypatch):
    monkeypatch.setattr(checks, "version", lambda _: "1.0.10")
    with pytest.raises(MissingResourceError, match=r"this is SGLang 1\.0\.10"):
        checks.check_release()


def test_start_up_refuses_a_fork_that_lacks_a_setting():
    fork = context()
    del fork.server_args.dcp_size
    with pytest.raises(MissingResourceError, match=r"has no dcp_size, unlike SGLang 1\.0\.1's"):
        checks.check_settings(fork)


def engine_and_plan(block_tokens=64, model="llama-3.1-8b", tiers=(), **fleet):
    cost = COST.resharded(Replica(load_model(model), COST.replica.gpu, tp=2))
    sizes = dict.fromkeys(("hbm", *tiers), parse_size("20GiB"))
    spec = FleetSpec(cost=cost, engine=EngineName.SGLANG, sizes=sizes, **fleet)
    deployment, engine, *_ = spec.deploy(chat(block_tokens, requests=20))
    return engine, deployment.plan, deployment.plan.with_policy(0, "sglang-forecast")


@pytest.mark.parametrize(("block_tokens", "page"), [(16, "16"), (512, "64")])
def test_it_is_offered_with_the_page_that_was_simulated(block_tokens, page):
    engine, default, plan = engine_and_plan(block_tokens)
    assert plan in engine.variants(default, 0)
    assert engine.launch(plan).args[2:] == ["--radix-cache-backend", "kvtune", "--page-size", page]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"block_tokens": 4}, "--block-size 64"),
        ({"model": "gpt-oss-120b"}, "windowed"),
        ({"tiers": ["dram"]}, "HBM alone"),
        ({"servers": 2, "prefill_servers": 1}, "--prefill-replicas"),
    ],
)
def test_it_is_not_offered_where_it_would_not_start(settings, message):
    engine, default, plan = engine_and_plan(**settings)
    assert message in engine.refusal(plan)
    assert plan not in engine.variants(default, 0)
