"""Holds a run of the fleet against latency goals."""

import math
from collections.abc import Sequence

import numpy as np

from kvtune.records.latency import Goal, GoalResult
from kvtune.records.recommendation import Gate
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.traces.tree import Floats
from kvtune.units import format_duration


def goal_results(run: FleetRun, goals: Sequence[Goal]) -> list[GoalResult]:
    refused = int((~run.was_served).sum())
    return [goal_result(goal, getattr(run, f"{goal.metric}_s"), refused) for goal in goals]


def goal_result(goal: Goal, times_s: Floats, refused: int) -> GoalResult:
    """With no times at all, such as the TPOT of answers of one token, a goal is met."""
    times_s, value_s = np.append(times_s, np.full(refused, math.inf)), 0.0
    if len(times_s):
        share = None if goal.percentile is None else goal.percentile / 100
        value_s = float(times_s.mean()) if share is None else percentile(times_s, share)
    known_s = None if value_s == math.inf else value_s
    return GoalResult(goal.metric, goal.percentile, goal.limit_s, known_s, value_s <= goal.limit_s)


def gate_of(result: GoalResult, subject: str, qualifier: str = "") -> Gate:
    """`qualifier` tells apart the gates of several fleets in one report."""
    found = "never ends, since too many requests don't fit in HBM"
    if result.value_s is not None:
        found = f"is {format_duration(result.value_s)}"
    message = f"{subject}, {result.words} {found}; the goal is {format_duration(result.limit_s)}."
    return Gate(result.name + qualifier, result.met, result.value_s, result.limit_s, message)
