from pkgutil import resolve_name
from typing import Any

import msgspec

from kvtune.commands.options import Options, option
from kvtune.errors import unknown_name
from kvtune.records.common import SCHEMA_VERSION

# What each command prints with --json, as a module of kvtune.records and a class in it.
DOCUMENTS = {
    "analyze": "analysis:Analysis",
    "explain": "explanation:Explanation",
    "replay": "replay:Replay",
    "recommend": "recommendation:Recommendation",
    "validate": "validation:Validation",
    "simulate": "simulation:SimulationReport",
    "size": "fleet_size:FleetSize",
    "retention": "retention:Retention",
    "ingest": "listings:WrittenTrace",
    "synth": "listings:WrittenTrace",
    "list": "listings:Listing",
}

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_COMMON_KEYS = {
    "schema_version": "Changes only if a key is renamed or removed. Keys may be added at any time.",
    "kvtune_version": "The version that wrote the document.",
    "command": "The command that wrote the document.",
    "settings": "All that was given or assumed.",
    "warnings": "What to know before trusting the figures.",
}


class SchemaOptions(Options):
    command: str = option(
        "COMMAND", f"One of {', '.join(DOCUMENTS)}.", flag="COMMAND", required=True
    )


def schema(options: SchemaOptions) -> dict[str, Any]:
    """Print the JSON Schema of a command's --json output.

    kvtune schema recommend > recommend.schema.json
    """
    command = options.command
    if command not in DOCUMENTS:
        raise unknown_name("reporting command", command, DOCUMENTS)
    record = resolve_name(f"kvtune.records.{DOCUMENTS[command]}")
    definitions = msgspec.json.schema(record)["$defs"]
    for definition in definitions.values():
        if "properties" in definition:
            _describe_as_written(definition)
    root = definitions.pop(record.__name__)
    for key, description in _COMMON_KEYS.items():
        root["properties"][key]["description"] = description
    root["properties"]["schema_version"]["const"] = SCHEMA_VERSION
    root["properties"]["command"]["const"] = command
    return {"$schema": _DIALECT, **root, "title": f"kvtune {command} --json", "$defs": definitions}


def _describe_as_written(definition: dict[str, Any]) -> None:
    """msgspec describes what it would read, where a key with a default may be absent."""
    definition["required"] = list(definition["properties"])
    for key in definition["properties"].values():
        key.pop("default", None)
    if "description" in definition:
        definition["description"] = " ".join(definition["description"].split())
