"""The commands that start a fleet."""

import json

from kvtune.records.fleet_size import FleetSize
from kvtune.records.recommendation import Launch, Recommendation
from kvtune.reports.page import Bullets, Command, Part, Section
from kvtune.reports.pages.phrases import command

_HBM_NOTE = "No flag sets the HBM pool: the engine takes what is free. Compare the size it logs."


def launch_parts(plan: Recommendation | FleetSize) -> list[Part]:
    parts: list[Part] = []
    if launch := plan.launch:
        parts += [command(launch.shared_store)] if launch.shared_store else []
        parts += _replica(launch) + (_replica(plan.decode_launch) if plan.decode_launch else [])
    if router := plan.router_launch:
        weights = f"Router: {router.product}, with the weights {router.summary}."
        parts.append(command(router.command) if router.command else weights)
    return parts


def launch_details(plan: Recommendation | FleetSize) -> list[Section]:
    sections = []
    if launch := plan.launch:
        order = ["The first command is for prefill, the second for decode."] * bool(
            plan.decode_launch
        )
        notes = Bullets([*order, *launch.notes, _HBM_NOTE])
        sections.append(Section(f"Flags for {launch.engine}", [notes]))
    if (router := plan.router_launch) and (router.notes or router.config):
        parts: list[Part] = [Bullets(router.notes)] if router.notes else []
        parts += [Command(json.dumps(router.config, indent=1).splitlines())] * bool(router.config)
        sections.append(Section(f"The router: {router.product}", parts))
    return sections


def _replica(launch: Launch) -> list[Part]:
    parts: list[Part] = [command(launch.sidecar)] if launch.sidecar else []
    parts += [command(["export", f"{name}={value}"]) for name, value in launch.environment.items()]
    return [*parts, command([*launch.program, *launch.args])]
