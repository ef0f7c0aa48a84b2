"""Sending a pydantic-ai model request as a step, and streaming its text."""

from collections.abc import AsyncIterable, AsyncIterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)
from pydantic_ai.durable_exec import (
    DurableOperation,
    ModelRequestId,
    ModelRequestParams,
    durable_unit_scope,
    is_non_retryable,
    model_error_retry_after,
)
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError

from perdure.adapters import steps
from perdure.core.errors import StepFailed
from perdure.core.records import Usage
from perdure.runtime.models.model import MAX_RETRY_AFTER, ModelFault, OnDelta
from perdure.runtime.workflows.framework_model import FrameworkReply

_on_delta: ContextVar[OnDelta | None] = ContextVar("on_delta", default=None)
"""Where the text of the request that this step is making goes."""


async def request_model(
    agent: str, operation: DurableOperation[Any, Any, Any], params: ModelRequestParams
) -> Any:
    """Return the operation's result. Raises ModelAPIError, on which a fallback can act."""
    operation_id = operation.operation_id
    assert isinstance(operation_id, ModelRequestId)
    settings = params.model_settings or {}

    async def send(on_delta: OnDelta, cap: int | None) -> FrameworkReply:
        _on_delta.set(on_delta)
        capped = replace(params, model_settings={**settings, "max_tokens": cap}) if cap else params
        try:
            with durable_unit_scope():
                result = await operation.handler(capped)
            dumped = operation.result_codec.dump(result)
        except Exception as error:
            raise _make_fault(error) from error
        response = result if isinstance(result, ModelResponse) else result.response
        if not operation_id.streaming:
            await on_delta(response.text or "", response.thinking or "")
        return FrameworkReply(dumped, _read_usage(response), response.finish_reason or "stop")

    model = params.run_context.model
    is_run_model = model.model_name == operation_id.model_name
    try:
        dumped = await steps.request_model(
            agent,
            send,
            model=operation_id.model_name,
            provider="pydantic-ai",
            base_url=getattr(model, "base_url", None) if is_run_model else None,
            messages=params.messages,
            parameters=params.model_request_parameters,
            max_output_tokens=settings.get("max_tokens"),
            compared=params.run_context.prompt,  # so that instructions can change while runs wait
        )
    except StepFailed as failure:
        raise ModelAPIError(operation_id.model_name, failure.message) from failure
    return operation.result_codec.load(dumped)


async def stream_text(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    """Yield the events, and send the text in them to the execution's stream."""
    on_delta = _on_delta.get()
    async for event in events:
        if on_delta:
            await on_delta(*_read_delta(event))
        yield event


def _read_delta(event: AgentStreamEvent) -> tuple[str, str]:
    """Return the text and the reasoning that the event adds."""
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return text, ""
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text, ""
        case PartStartEvent(part=ThinkingPart(content=reasoning)):
            return "", reasoning
        case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(reasoning))):
            return "", reasoning
    return "", ""


def _read_usage(response: ModelResponse) -> Usage | None:
    usage = response.usage
    if not usage.total_tokens:
        return None
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
        reasoning_tokens=usage.details.get("reasoning_tokens") or None,
    )


def _make_fault(error: Exception) -> ModelFault:
    return ModelFault(
        f"{type(error).__name__}: {error}"[:1000],
        retryable=False if is_non_retryable(error) else None,
        retry_after=model_error_retry_after(error, maximum=MAX_RETRY_AFTER),
        status=error.status_code if isinstance(error, ModelHTTPError) else None,
    )
