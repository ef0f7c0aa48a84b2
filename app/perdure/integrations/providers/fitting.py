"""Fitting a request's messages, tools and options to a model's profile, in any protocol."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from perdure.config.models import ModelConfig
from perdure.config.profiles import ModelProfile
from perdure.core.codec import Json
from perdure.core.messages import Message, Tool
from perdure.integrations.providers.tool_schemas import fit_parameters
from perdure.integrations.providers.wire import read_thinking_budget
from perdure.runtime.models.model import OUTPUT_CAPS, ModelRequest, find_output_cap
from perdure.runtime.models.tokens import estimate_request

REASONING_OUTPUT_TOKENS = 32_000
"""The cap on a reply that reasons, where one is needed and none was asked for."""


def fit_request(request: ModelRequest, config: ModelConfig, profile: ModelProfile) -> ModelRequest:
    """Return the request as this model accepts it, with the alias's own options added."""
    messages = _with_one_system_message(request.messages)
    shared = request.shared_messages
    if shared:
        shared = len(_with_one_system_message(request.messages[:shared]))
    if profile.alternating_roles:
        messages = _alternate_roles(messages)
        shared = 0
    cap = request.max_output_tokens or find_output_cap(config.options) or config.max_output_tokens
    return replace(
        request,
        messages=messages,
        shared_messages=shared,
        tools=[_fit_tool(tool, profile) for tool in request.tools],
        options=fit_options(request.options, config, profile),
        schema=request.schema if config.schema_mode else None,
        max_output_tokens=cap and _fit_cap(cap, request, profile),
    )


def fit_options(
    asked: Mapping[str, Json], config: ModelConfig, profile: ModelProfile
) -> dict[str, Json]:
    """Merge a request's options with the alias's, and leave out those that the model refuses."""
    options = config.options | {name: value for name, value in asked.items() if config.allows(name)}
    if not profile.thinking_budget and read_thinking_budget(options):
        rest = {key: value for key, value in options["thinking"].items() if key != "budget_tokens"}
        options["thinking"] = rest | {"type": "adaptive"}
    refused = {*OUTPUT_CAPS, *profile.refused_options}
    if will_reason(options, profile):
        refused.update(profile.refused_while_reasoning)
    if profile.temperature_excludes_top_p and options.get("temperature") is not None:
        refused.add("top_p")
    return {name: value for name, value in options.items() if name not in refused}


def will_reason(options: Mapping[str, Json], profile: ModelProfile) -> bool:
    """Tell whether the model reasons under these options."""
    thinking = options.get("thinking")
    if isinstance(thinking, dict):
        return thinking.get("type") not in ("disabled", "between_tools")
    reasoning = options.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
    if effort := effort or options.get("reasoning_effort"):
        return bool(effort != "none")
    return profile.reasoning == "by_default"


def choose_output_cap(request: ModelRequest, profile: ModelProfile, for_answer: int) -> int:
    """Choose a cap for a request that needs one: room for an answer, and for reasoning too."""
    tokens = for_answer
    if budget := read_thinking_budget(request.options):
        tokens += budget
    elif will_reason(request.options, profile):
        tokens = REASONING_OUTPUT_TOKENS
    return _fit_cap(tokens, request, profile)


def _fit_cap(tokens: int, request: ModelRequest, profile: ModelProfile) -> int:
    """Lower a cap to the model's own, and to what the window leaves, or servers refuse it."""
    window = profile.context_tokens
    if window and tokens > window // 4:
        tokens = min(tokens, max(window - estimate_request(request), window // 4, 1))
    return min(tokens, profile.max_output_tokens or tokens)


def strip_foreign_reasoning(authors: Sequence[str], messages: Sequence[Message]) -> list[Message]:
    """Strip the turns that none of these authors wrote of their signed reasoning.

    Their call ids are replaced too, since they may have a form that is refused. So are the ids of
    a server that numbers each reply's calls from the start.
    """
    read: list[Message] = []
    used: set[str] = set()
    ids: dict[str | None, str] = {}
    for index, message in enumerate(messages):
        if message.role == "assistant":
            ids = {}
        if message.author is not None and message.author not in authors:
            calls = tuple(call.model_copy(update={"opaque": None}) for call in message.calls)
            message = Message(role=message.role, text=message.text, calls=calls)
            used.update(call.id for call in calls)
        if any(call.id in used for call in message.calls):
            ids = {c.id: _derive_call_id(f"{index}/{n}") for n, c in enumerate(message.calls)}
            calls = tuple(call.model_copy(update={"id": ids[call.id]}) for call in message.calls)
            message = message.model_copy(update={"calls": calls})
        elif message.call_id in ids:
            message = message.model_copy(update={"call_id": ids[message.call_id]})
        used.update(call.id for call in message.calls)
        read.append(message)
    return read


def _with_one_system_message(messages: Sequence[Message]) -> Sequence[Message]:
    if all(message.role != "system" for message in messages[1:]):
        return messages
    system = "\n\n".join(m.text for m in messages if m.role == "system" and m.text)
    return [Message(role="system", text=system), *(m for m in messages if m.role != "system")]


def _alternate_roles(messages: Sequence[Message]) -> list[Message]:
    fitted: list[Message] = []
    for message in messages:
        before = fitted[-1].role if fitted and message.role == "user" else None
        if before == "tool":
            fitted.append(Message(role="assistant", text="OK."))
        elif before == "user":
            first = fitted.pop()
            text = f"{first.text}\n\n{message.text}"
            message = Message(role="user", text=text, media=first.media + message.media)
        fitted.append(message)
    return fitted


def _fit_tool(tool: Tool, profile: ModelProfile) -> Tool:
    parameters = fit_parameters(tool.parameters, root_unions=profile.root_unions)
    return tool.model_copy(update={"parameters": parameters})


def _derive_call_id(position: str) -> str:
    return hashlib.sha256(position.encode()).hexdigest()[:9]
