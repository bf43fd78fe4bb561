"""All that starts a deployment: its engines and its router."""

from typing import NamedTuple

from kvtune.advice.fleet_spec import Deployed
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Role
from kvtune.engines.router_launch import DYNAMO, router_launch
from kvtune.engines.routers import ROUTERS
from kvtune.records.recommendation import Launch, RouterLaunch

_MODE_FLAG = "--disaggregation-mode"


class Launches(NamedTuple):
    replica: Launch | None  # with a split, of the prefill replicas
    decode: Launch | None
    router: RouterLaunch | None


def launches(deployed: Deployed, plan: Plan) -> Launches:
    """`plan` takes the place of the deployment's own."""
    deployment, engine, _, decode_engine = deployed
    launch, decode = engine.launch(plan, Role.PREFILL if decode_engine else Role.BOTH), None
    if decode_engine and deployment.decode:
        decode = decode_engine.launch(deployment.decode.plan, Role.DECODE)
    if deployment.all_replicas == 1:
        return Launches(launch, decode, None)
    router = router_launch(deployment.router, deployment.block_tokens, is_split=bool(decode_engine))
    if launch and router and ROUTERS[deployment.router].tier_weights:
        launch.args += engine.kv_event_args()
    if router and router.product == DYNAMO:
        for mode, side in (("prefill", launch), ("decode", decode)):
            if side:
                side.program = list(engine.dynamo_program)
            if side and decode and _MODE_FLAG not in side.args:
                side.args += [_MODE_FLAG, mode]
    return Launches(launch, decode, router)
