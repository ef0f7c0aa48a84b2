"""Sending a model request of the OpenAI Agents SDK as a step, and streaming its text."""

from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import agents
import openai
from agents import (
    AgentsException,
    FunctionTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelSettings,
    OpenAIChatCompletionsModel,
)
from agents.items import TResponseStreamEvent
from openai.types.responses import Response, ResponseCompletedEvent

from perdure.adapters import steps
from perdure.config.models import ModelConfig
from perdure.core.codec import Json
from perdure.core.records import Usage
from perdure.integrations.providers.profiles import find_profile
from perdure.runtime.models.model import OUTPUT_CAPS, ModelFault, OnDelta, find_output_cap
from perdure.runtime.workflows.context import is_in_workflow
from perdure.runtime.workflows.framework_model import FrameworkReply

current_agent: ContextVar[str] = ContextVar("current_agent", default="agent")
"""The name of the agent that is about to make a request."""

_PARAMETERS = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)
"""Those of a Model's methods that the SDK may pass by position."""
_KEPT_FIELDS = {"id", "output", "status", "incomplete_details", "usage"}
"""What is journaled of a Response. The rest mostly repeats the request."""
_UNKNOWN_SERVER = "http://unknown.invalid"
"""The SDK does not say where a model is served, so its profile goes by its name alone."""


class StepModel(Model):
    """A model whose requests are steps when a workflow's own code makes them."""

    def __init__(self, wrapped: Model) -> None:
        self.wrapped = wrapped

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.wrapped.get_default_model_settings()

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self.wrapped.get_retry_advice(request)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if not is_in_workflow():
            return await self.wrapped.get_response(*args, **kwargs)
        response = await self._request(dict(zip(_PARAMETERS, args, strict=False)) | kwargs)
        return ModelResponse(response.output, _read_sdk_usage(response), response.id)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[TResponseStreamEvent]:
        """Stream the response. A workflow's code gets it whole, as a replay must."""
        if not is_in_workflow():
            return self.wrapped.stream_response(*args, **kwargs)
        return self._yield_completion(dict(zip(_PARAMETERS, args, strict=False)) | kwargs)

    async def _yield_completion(
        self, request: dict[str, Any]
    ) -> AsyncIterator[TResponseStreamEvent]:
        response = await self._request(request)
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )

    async def _request(self, request: dict[str, Any]) -> Response:
        settings: ModelSettings = request["model_settings"]
        output_schema = request["output_schema"]
        has_schema = output_schema is not None and not output_schema.is_plain_text()
        given = request["input"]
        parameters = [
            request["system_instructions"],
            output_schema.json_schema() if has_schema else None,
            [_describe_tool(tool) for tool in request["tools"]],
            [[each.tool_description, each.input_json_schema] for each in request["handoffs"]],
        ]
        stored = await steps.request_model(
            current_agent.get(),
            partial(self._send, request),
            model=str(getattr(self.wrapped, "model", type(self.wrapped).__name__)),
            provider="openai-agents",
            base_url=None,
            messages=[given] if isinstance(given, str) else given,
            parameters=parameters,
            max_output_tokens=settings.max_tokens or find_output_cap(settings.extra_args or {}),
            compared=_find_latest_user_message(given),
        )
        response = Response.construct(**stored)
        if response.status == "incomplete":
            raise ModelBehaviorError(f"The response is incomplete: {response.incomplete_details}")
        return response

    async def _send(
        self, request: dict[str, Any], on_delta: OnDelta, cap: int | None
    ) -> FrameworkReply:
        settings: ModelSettings = request["model_settings"]
        if cap:
            settings = _cap_output(self.wrapped, settings, cap)
        # A stream from a server that is not OpenAI's has no usage unless it is asked for.
        settings = replace(settings, include_usage=settings.include_usage is not False)
        request = request | {"model_settings": settings}
        try:
            try:
                response = await _read_stream(self.wrapped.stream_response, request, on_delta)
            except NotImplementedError:
                response = await _get_whole(self.wrapped, request, on_delta)
        except ModelFault:
            raise
        except Exception as error:
            raise _make_fault(error) from error
        usage = _read_usage(response)
        is_cut = bool(cap and usage and usage.output_tokens >= cap)
        stored = response.model_dump(
            mode="json", by_alias=True, include=_KEPT_FIELDS, exclude_unset=True, warnings=False
        )
        return FrameworkReply(stored, usage, "length" if is_cut else "stop")


class StepModelProvider(ModelProvider):
    """Finds models by name as the wrapped provider does, and makes their requests steps."""

    def __init__(self, wrapped: ModelProvider) -> None:
        self._wrapped = wrapped

    def get_model(self, model_name: str | None) -> Model:
        return StepModel(self._wrapped.get_model(model_name))

    async def aclose(self) -> None:
        await self._wrapped.aclose()


async def _read_stream(
    open_stream: Callable[..., AsyncIterator[TResponseStreamEvent]],
    request: dict[str, Any],
    on_delta: OnDelta,
) -> Response:
    response: Response | None = None
    try:
        async for event in open_stream(**request):
            if event.type == "response.output_text.delta":
                await on_delta(event.delta, "")
            elif event.type in (
                "response.reasoning_text.delta",
                "response.reasoning_summary_text.delta",
            ):
                await on_delta("", event.delta)
            elif event.type in ("response.completed", "response.incomplete"):
                response = event.response
    except ModelBehaviorError:
        if response is None or response.status != "incomplete":  # which was paid for all the same
            raise
    if response is None:
        raise ModelFault("The stream ended before the response was complete.")
    return response


async def _get_whole(model: Model, request: dict[str, Any], on_delta: OnDelta) -> Response:
    """Make the request of a model that cannot stream."""
    whole = await model.get_response(**request)
    tokens = {
        name: getattr(whole.usage, name)
        for name in ("input_tokens", "output_tokens", "total_tokens")
    }
    output = [item.model_dump(by_alias=True, exclude_unset=True) for item in whole.output]
    response = Response.construct(id=whole.response_id, output=output, usage=tokens)
    await on_delta(response.output_text, "")
    return response


def _cap_output(model: Model, settings: ModelSettings, cap: int) -> ModelSettings:
    """Set the cap on output tokens, under the name that the settings use or the model takes."""
    extra = settings.extra_args or {}
    name = next((name for name in OUTPUT_CAPS if name in extra), None)
    if not (name or settings.max_tokens) and isinstance(model, OpenAIChatCompletionsModel):
        profile = find_profile(ModelConfig(model=model.model, base_url=_UNKNOWN_SERVER))
        if profile.output_cap_name != "max_tokens":
            name = profile.output_cap_name
    if name:
        return replace(settings, extra_args=extra | {name: cap})
    return replace(settings, max_tokens=cap)


def _describe_tool(tool: agents.Tool) -> Json:
    if isinstance(tool, FunctionTool):
        return [tool.name, tool.description, tool.params_json_schema]
    return tool.name


def _find_latest_user_message(input: str | list[Any]) -> Json:
    """Return what a replay must ask again. Instructions may change while a run waits."""
    if isinstance(input, str):
        return input
    return next((item["content"] for item in reversed(input) if item.get("role") == "user"), None)


def _read_sdk_usage(response: Response) -> agents.Usage:
    usage = response.usage
    if usage is None:
        return agents.Usage(requests=1)
    return agents.Usage(
        requests=1,
        input_tokens=usage.input_tokens,
        input_tokens_details=usage.input_tokens_details,
        output_tokens=usage.output_tokens,
        output_tokens_details=usage.output_tokens_details,
        total_tokens=usage.total_tokens,
    )


def _read_usage(response: Response) -> Usage | None:
    usage = _read_sdk_usage(response)
    if not usage.total_tokens:
        return None
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.input_tokens_details.cached_tokens or None,
        reasoning_tokens=usage.output_tokens_details.reasoning_tokens or None,
    )


def _make_fault(error: Exception) -> ModelFault:
    return ModelFault(
        f"{type(error).__name__}: {error}"[:1000],
        retryable=False if isinstance(error, AgentsException) else None,
        status=error.status_code if isinstance(error, openai.APIStatusError) else None,
    )
