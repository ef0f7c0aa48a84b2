"""The parts of a request that OpenAI's two protocols share."""

from collections.abc import Mapping, Sequence

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.http.protocols.conversation import Toolbox

_OF_OPENAIS_SERVICE = frozenset(
    {
        "context_management",
        "include",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "storage_routing",
        "store",
        "truncation",
        "user",
    }
)
"""They say how OpenAI is to store, route or speed up a request, and do not change its answer."""
_DEFAULTS: dict[str, Json] = {
    "frequency_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "modalities": ["text"],
    "presence_penalty": 0,
    "stop": [],
    "top_logprobs": 0,
    "verbosity": "medium",
}
_CAPS = ("max_completion_tokens", "max_output_tokens")


def select_options(fields: Mapping[str, Json]) -> dict[str, Json]:
    """Return the fields that ask something of the model, as an execution's `options`."""
    return {
        "max_tokens" if name in _CAPS else name: value
        for name, value in fields.items()
        if name not in _OF_OPENAIS_SERVICE and value not in (None, _DEFAULTS.get(name))
    }


def read_output(kind: str, schema: Json) -> Json:
    """Return the `output` that a response format asks for."""
    if kind == "json_schema":
        return {"schema": schema}
    return {"schema": {"type": "object"}} if kind == "json_object" else None


def read_toolbox(tools: Sequence[Json], choice: Json, is_parallel: Json) -> Toolbox:
    """Read `tools`, `tool_choice` and `parallel_tool_calls`. Raises Invalid."""
    if not isinstance(tools, list):
        raise Invalid("tools: it must be a list.")
    functions = [_read_function(f"tools[{index}]", tool) for index, tool in enumerate(tools)]
    one_at_a_time = is_parallel is False
    if not functions or choice in (None, "auto", "none", "required"):
        return Toolbox(functions, choice or "auto", None, one_at_a_time)
    mode, named = "required", [choice]
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        match choice.get("allowed_tools", choice):
            case {"mode": "auto" | "required" as mode, "tools": list(named)}:
                pass
            case _:
                raise Invalid("tool_choice: allowed_tools needs a mode and tools.")
    only = [_read_function("tool_choice", each)["name"] for each in named]
    return Toolbox(functions, mode, only, one_at_a_time)


def _read_function(location: str, tool: Json) -> dict[str, Json]:
    """Read a function, which a chat completion nests and a response does not."""
    if not isinstance(tool, dict) or tool.get("type") != "function":
        raise Invalid(
            f"{location}: its type must be 'function'. Give the agent actions for others."
        )
    function = tool.get("function", tool)
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise Invalid(f"{location}: the function needs a name.")
    return function
