"""`forecast` with one piece of hindsight at a time, to show where the gap to Belady lies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from study import REPLICA

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.conversations import conversation_of
from kvtune.cache.plan import TierSpec
from kvtune.estimator import hazard
from kvtune.estimator.hazard import AGE_EDGES_S, AGE_WIDTHS_S, AGES, HazardModel, Reals
from kvtune.estimator.history import AMOUNTS, BINS, History, branch_of
from kvtune.native.jit import kernel
from kvtune.policies.core.interface import Setup
from kvtune.policies.forecast.policy import Forecast
from kvtune.policies.forecast.predictor import ReusePredictor, whole_log
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import Outcome, Replayer
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

FOLDS = 5
_TRAINING_STEPS = 400
_NETWORKS, _HIDDEN_UNITS, _BATCH_PARTS = 4, 64, 256


class Subject:
    """A trace, and what became of each part of its prompts."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.accounting = trace, Accounting(trace, REPLICA)

    @cached_property
    def history(self) -> History:
        setup = Setup(self.trace, 1, self.accounting.prefix_cost)
        return ReusePredictor.of(setup, 0, whole_log()).history

    @cached_property
    def idle_s(self) -> Floats:
        parts = self.history.parts
        idle_s: Floats = np.minimum(parts["ended_s"], self.trace.arrival_s[-1]) - parts["born_s"]
        return idle_s

    def fold(self, folds: int) -> Int64s:
        """By request. A conversation stays together."""
        conversation = conversation_of(self.trace)
        return np.random.default_rng(0).permutation(conversation.max() + 1)[conversation] % folds

    def replay(self, policy: Any, capacity_blocks: int) -> Outcome:
        replayer = Replayer(self.trace, self.accounting.prefix_cost)
        return replayer.run([TierSpec(policy, capacity_blocks)])

    def saved(self, policy: Any, capacity_blocks: int) -> Floats:
        return self.replay(policy, capacity_blocks).ledger.saved_cost

    def gap_closed(self, policy: Any, capacity_blocks: int, counted: Any = np.s_[:]) -> float:
        policies = PolicySpec.parse("lru"), policy, PolicySpec.parse("belady")
        lru, ours, oracle = (self.saved(p, capacity_blocks)[counted].sum() for p in policies)
        return float((ours - lru) / (oracle - lru))


class Told(Forecast):
    yields: Reals  # by slot, kind and age

    def score(self, user: int, depth: int) -> tuple[float, float]:
        kind, age = self.predictor.part_at(user, depth)
        start, end = branch_of(self.predictor.history, user, kind)
        worth = self.yields[user, kind, age] * self.mean_cost(start, end)
        return worth, self.predictor.age_ends_s(user, kind, age)


@dataclass(frozen=True, eq=False)
class ToldSpec:
    """Stands in for a PolicySpec."""

    yields: Reals
    info = PolicySpec.parse("forecast").info

    def build(self, setup: Setup) -> Told:
        return Told(*Forecast.build(setup), self.yields.astype(np.float32))


def hindsight_policies(subject: Subject) -> dict[str, Any]:
    trained, rich = np.zeros((2, *subject.history.parts.shape, AGES), np.float32)
    for fold in range(FOLDS):
        is_held_out = subject.fold(FOLDS) == fold
        trained[is_held_out] = _trained_rates(subject, is_held_out)
        rich[is_held_out] = _network_rates(subject, is_held_out)
    returns = subject.history.parts["returned"][..., None]
    still_to_come = np.cumsum((trained * AGE_WIDTHS_S)[..., ::-1], axis=-1)[..., ::-1]
    wait_s = np.maximum(subject.idle_s[..., None] - AGE_EDGES_S[:-1], 0.1)
    return {
        "Trained beforehand": ToldSpec(_yields(trained)),
        "With networks beside it": ToldSpec(_yields(np.sqrt(trained) * np.sqrt(rich))),
        "Told whether": ToldSpec(returns * _yields(trained / -np.expm1(-still_to_come))),
        "Told when": ToldSpec(returns / wait_s),
    }


def _trained_rates(subject: Subject, is_held_out: Any) -> Reals:
    """From `forecast`'s own estimator, after it has gone over all of the other conversations."""
    past, model = subject.history, HazardModel()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_held_out))
    others = History(past.requests[rows], past.parts[rows], past.codes[rows], past.block_tokens)
    others.requests["time_s"] = subject.trace.arrival_s[-1]
    for _ in range(_TRAINING_STEPS):
        model.next_training = len(rows)
        model.learn(others)
        others = History(*(np.roll(column, 997, axis=0) for column in others[:3]), others[3])
    codes = past.codes[is_held_out]
    rates = hazard.return_rates(model.weights, codes.reshape(-1, codes.shape[-1]))
    return rates.reshape(*codes.shape[:2], AGES)


def _network_rates(subject: Subject, is_held_out: Any) -> Reals:
    """From neural networks, which can combine features and get more of them."""
    parts, features = subject.history.parts, _features(subject)
    blocks = (parts["end"] - parts["start"]) * ~is_held_out[:, None]
    chances, random = np.sqrt(blocks).ravel(), np.random.default_rng(0)
    waited_s = np.clip(subject.idle_s.reshape(-1, 1) - AGE_EDGES_S[:-1], 0, AGE_WIDTHS_S)
    age = np.searchsorted(AGE_EDGES_S[1:-1], subject.idle_s.ravel(), side="right")
    returned = np.eye(AGES)[age] * parts["returned"].reshape(-1, 1)
    arrays = features.reshape(len(age), -1), waited_s, returned, hazard.AGE_CURVES
    inputs, waited, events, curves = (torch.tensor(a, dtype=torch.float32) for a in arrays)
    prior, log_rates = torch.tensor(hazard.PRIOR_LOG_RATE), []
    for seed in range(_NETWORKS):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(
            *(torch.nn.Linear(inputs.shape[1], _HIDDEN_UNITS), torch.nn.Tanh()),
            *(torch.nn.Linear(_HIDDEN_UNITS, _HIDDEN_UNITS), torch.nn.Tanh()),
            torch.nn.Linear(_HIDDEN_UNITS, len(curves)),
        )
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.3, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, _TRAINING_STEPS)
        shape = (_TRAINING_STEPS, _BATCH_PARTS)
        for batch in random.choice(len(chances), shape, p=chances / chances.sum()):
            log_rate = network(inputs[batch]) @ curves + prior
            optimizer.zero_grad()
            (log_rate.exp() * waited[batch] - log_rate * events[batch]).sum(1).mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimizer.step()
            schedule.step()
        held_out = torch.tensor(features[is_held_out], dtype=torch.float32)
        log_rates.append((network(held_out) @ curves + prior).detach().numpy())
    rates: Reals = np.exp(np.clip(np.mean(log_rates, axis=0), *hazard.LOG_RATE_LIMITS))
    return rates


def _features(subject: Subject) -> Floats:
    """By slot and kind: the estimator's own, those of the shared prefix, and the conversation's."""
    bins, trace = subject.history.codes % BINS, subject.trace
    conversation, gaps_s = conversation_of(trace), subject.history.parts["gap_s"][:, 1]
    so_far, by_request = np.zeros((conversation.max() + 1, 4)), np.zeros((len(trace), 4))
    for request, (number, gap_s) in enumerate(zip(conversation, gaps_s, strict=True)):
        age_s, longest_s, *_ = so_far[number]
        by_request[request] = age_s + gap_s, max(longest_s, gap_s), *so_far[number, 2:]
        so_far[number] = *by_request[request, :2], gap_s, trace.output_tokens[request]
    shared = np.hstack([bins[:, 0, :AMOUNTS], np.log1p(by_request)])
    labels = np.eye(6)[np.minimum(bins[..., AMOUNTS:], 5)].reshape(*bins.shape[:2], -1)
    amounts = np.dstack([bins[..., :AMOUNTS], shared[:, None].repeat(bins.shape[1], axis=1)])
    scaled = (amounts - amounts.mean((0, 1))) / (amounts.std((0, 1)) + 1)
    return np.dstack([scaled, labels])


def _yields(rates: Reals) -> Reals:
    yields = np.zeros(rates.shape, np.float32)
    _fill_yields(np.clip(rates, 1e-13, 1e4).reshape(-1, AGES), yields.reshape(-1, AGES))
    return yields


@kernel
def _fill_yields(rates: Reals, yields: Reals) -> None:
    for part in range(len(rates)):
        for age in range(AGES):
            yields[part, age] = hazard.best_yield(rates[part], age)
