"""Tools and calls to them, in the form to which vLLM rebuilds those of every API."""

from typing import Any

from kvtune.traces.formats.text.values import parsed_if_json, section, with_floats
from kvtune.traces.io.fields import Fields


def rebuilt_tool(tool: Any) -> Any:
    """Outer keys get a fixed order, and unknown ones go. `parameters` stays as it was sent."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        return tool  # one that the provider runs, such as a web search
    parameters = function.get("parameters")
    if isinstance(schema := function.get("input_schema"), dict):
        parameters = schema if "type" in schema else schema | {"type": "object"}
    outer = {} if function is tool else _stated(tool, "defer_loading")
    rebuilt = {
        "name": function["name"],
        "description": function.get("description"),
        "parameters": parameters,
        **_stated(function, "strict"),
        **(_stated(function, "defer_loading") or outer),
    }
    return {"type": "function", "function": rebuilt, **outer}


def rebuilt_call(call: Fields) -> dict[str, Any]:
    """Arguments are parsed before the template sees them, and all but an object are lost."""
    function = section(call, "function") if "function" in call else call
    arguments = parsed_if_json(function.get("arguments") or function.get("input"))
    if call.label("type") == "custom_tool_call":
        arguments = {"input": function.get("input") or ""}
    return {
        "id": call.label("call_id") or call.label("id") or "",
        "type": "function",
        "function": {
            "name": function.label("name") or "",
            "arguments": with_floats(arguments) if isinstance(arguments, dict) else {},
        },
    }


def _stated(values: dict[str, Any], key: str) -> dict[str, Any]:
    return {} if values.get(key) is None else {key: values[key]}
