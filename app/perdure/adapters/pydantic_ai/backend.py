"""Running each of pydantic-ai's durable operations as a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ToolsetTool
from pydantic_ai.durable_exec import (
    BoundDurableOperation,
    CapabilityOperationId,
    DurableOperation,
    DurableOperationBackend,
    DynamicToolsetCallToolParams,
    EventStreamHandlerId,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    durable_unit_scope,
)
from pydantic_ai.exceptions import ToolFailed, UserError

from perdure.adapters import steps
from perdure.adapters.pydantic_ai.model_requests import request_model
from perdure.adapters.steps import StepOptions
from perdure.core.codec import Json
from perdure.core.errors import StepFailed
from perdure.core.models import describe

METADATA_KEY = "perdure"
"""The key of a tool's metadata that holds its StepOptions."""
_RESULT_KEY = "pydantic_ai"
"""The key under which a step's result is kept, to tell it from one that a person gave."""

Operation = DurableOperation[Any, Any, Any]


@dataclass
class StepBackend(DurableOperationBackend[StepOptions]):
    """The backend of one agent."""

    agent: str
    has_event_handler: bool

    def bind(self, operation: Operation) -> BoundDurableOperation[Any, Any, Any]:
        return _BoundOperation(self, operation)

    def config_for_tool(
        self, operation: Operation, *, tool: object | None, tool_name: str
    ) -> StepOptions:
        metadata = tool.tool_def.metadata if isinstance(tool, ToolsetTool) else None
        try:
            return StepOptions.model_validate((metadata or {}).get(METADATA_KEY, {}))
        except ValidationError as error:
            about = f"The {METADATA_KEY!r} metadata of the tool {tool_name} is not valid"
            raise UserError(f"{about}: {describe(error.errors())}") from None

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class _BoundOperation(BoundDurableOperation[Any, Any, Any]):
    def __init__(self, backend: StepBackend, operation: Operation) -> None:
        self._backend = backend
        self._operation = operation

    @property
    def operation(self) -> Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        match self._operation.operation_id:
            case ModelRequestId():
                return await request_model(self._backend.agent, self._operation, params)
            case ToolsetCallToolId():
                assert isinstance(config, StepOptions)
                return await self._call_tool(params, config)
            case EventStreamHandlerId() if not self._backend.has_event_handler:
                return None
            case CapabilityOperationId():  # nothing says what a capability's operation changes
                return await self._run(params, StepOptions(effect="write"))
            case _:
                return await self._run(params, StepOptions(effect="read"))

    async def _call_tool(
        self, params: ToolsetCallToolParams | DynamicToolsetCallToolParams, options: StepOptions
    ) -> Any:
        try:
            result = await steps.run_step(
                params.name,
                self._make_function(params),
                options,
                arguments=params.tool_args,
                compared=params.ctx.tool_call_id,  # a default may differ on a replay
            )
        except StepFailed as failure:
            raise ToolFailed(failure.message) from failure
        if not _is_own_result(result):
            given = steps.RESULT_LOST if result is None else result
            result = {_RESULT_KEY: {"kind": "tool_return", "result": given}}
        return self._operation.result_codec.load(result[_RESULT_KEY])

    async def _run(self, params: object, options: StepOptions) -> Any:
        namer = JournalOperationNamer(self._backend.agent)
        name = namer.operation_name(self._operation.operation_id)
        result = await steps.run_step(name, self._make_function(params), options)
        if not _is_own_result(result):
            message = f"{name} was marked as done, but the agent cannot go on without its result."
            raise StepFailed(message, code="invalid_result")
        return self._operation.result_codec.load(result[_RESULT_KEY])

    def _make_function(self, params: object) -> Callable[[], Any]:
        async def call() -> Json:
            with durable_unit_scope():
                result = await self._operation.handler(params)
            return {_RESULT_KEY: self._operation.result_codec.dump(result)}

        return call


def _is_own_result(result: Json) -> bool:
    return isinstance(result, dict) and result.keys() == {_RESULT_KEY}
