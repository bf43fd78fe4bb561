"""vLLM's `--kv-transfer-config`: the connectors to lower tiers and to other replicas."""

from collections.abc import Mapping
from typing import Any

from kvtune.engines import flags
from kvtune.engines.engine import Role

_TRANSFER_ROLES = {Role.PREFILL: "kv_producer", Role.DECODE: "kv_consumer"}


def connector(
    name: str, keys: Mapping[str, Any] | None = None, kv_role: str = "kv_both"
) -> dict[str, Any]:
    extra = {"kv_connector_extra_config": keys} if keys else {}
    return {"kv_connector": name, "kv_role": kv_role} | extra


def connector_args(connectors: list[dict[str, Any]], role: Role) -> list[str]:
    """`connectors` are those of the lower tiers."""
    if role is not Role.BOTH:
        connectors = [connector("NixlConnector", kv_role=_TRANSFER_ROLES[role]), *connectors]
    if len(connectors) > 1:
        connectors = [connector("MultiConnector", {"connectors": connectors})]
    return flags.json_flag("--kv-transfer-config", connectors[0]) if connectors else []
