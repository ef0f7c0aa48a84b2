"""Standing in for arguments' names that a provider refuses, such as `$top` or `filter[id]`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from perdure.core import codec
from perdure.core.messages import Message, Tool, ToolCall
from perdure.integrations.providers.wire import parse_arguments
from perdure.runtime.models.model import ModelRequest

_PLAIN = re.compile(r"[A-Za-z0-9_.-]{1,64}")
Renames = Mapping[str, Mapping[str, str]]
"""By tool: from an argument's name to the one that replaces it."""


def find_renames(tools: Sequence[Tool]) -> Renames:
    """Choose a plain name for each top-level argument that has none. Deeper ones are accepted."""
    renames: dict[str, dict[str, str]] = {}
    for tool in tools:
        names = tool.parameters["properties"]
        taken = set(names)
        for number, name in enumerate(names):
            if not _PLAIN.fullmatch(name):
                plain = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:50] or "_"
                while plain in taken:
                    number += 1
                    plain = f"{plain[:50]}_{number}"
                taken.add(plain)
                renames.setdefault(tool.name, {})[name] = plain
    return renames


def rename_in_request(request: ModelRequest, renames: Renames) -> ModelRequest:
    if not renames:
        return request
    tools = [_rename_in_tool(tool, renames.get(tool.name, {})) for tool in request.tools]
    messages = [_rename_in_message(message, renames) for message in request.messages]
    return replace(request, tools=tools, messages=messages)


def restore_in_reply(message: Message, renames: Renames) -> Message:
    if not renames:
        return message
    back = {tool: {new: old for old, new in names.items()} for tool, names in renames.items()}
    return _rename_in_message(message, back)


def _rename_in_tool(tool: Tool, names: Mapping[str, str]) -> Tool:
    schema = dict(tool.parameters)
    schema["properties"] = {names.get(k, k): v for k, v in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [names.get(name, name) for name in schema["required"]]
    listed = [f"{new} stands for {codec.dumps(old)}." for old, new in names.items()]
    description = " ".join([tool.description, *listed])
    return Tool(name=tool.name, description=description, parameters=schema)


def _rename_in_message(message: Message, renames: Renames) -> Message:
    calls = tuple(_rename_in_call(call, renames.get(call.name, {})) for call in message.calls)
    return message.model_copy(update={"calls": calls})


def _rename_in_call(call: ToolCall, names: Mapping[str, str]) -> ToolCall:
    arguments = parse_arguments(call) if names else {}
    if names.keys().isdisjoint(arguments):
        return call
    renamed = {names.get(name, name): value for name, value in arguments.items()}
    return call.model_copy(update={"arguments": codec.dumps(renamed)})
