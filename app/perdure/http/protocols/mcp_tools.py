"""Stored agents as MCP tools: listing them, and following one call."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import Field, model_validator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound, PerdureError
from perdure.core.events import LoggedEvent
from perdure.core.models import StrictModel, read_as
from perdure.core.records import ENDED, Execution, InboxItem
from perdure.engine.bus.feeds import Stopping
from perdure.features.definitions.service import Definition
from perdure.http.protocols.agents import explain_no_answer, format_answer, list_startable_agents
from perdure.http.protocols.mcp_questions import build_elicitation, find_question, pass_on_answer
from perdure.http.routing import AuthedRequest
from perdure.http.streaming import Stream
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.request import ExecutionRequest

WAIT_SECONDS = 50
"""Many clients give up on a call after 60."""
_POLL_SECONDS = 0.5
Context = ServerRequestContext[Any]


class _Arguments(StrictModel):
    input: Json = None
    session: str | None = None
    execution_id: str | None = Field(None, pattern=r"^ex_[0-9a-f]+$")

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.input is None) == (self.execution_id is None):
            raise ValueError("give either input or execution_id")
        codec.check_storable(self.input)
        return self


_PROPERTIES = {
    "input": "What to ask the agent.",
    "session": "Calls with the same session form one conversation.",
    "execution_id": "In place of input: collect the answer of a call that had not finished.",
}
_SCHEMA = {
    "type": "object",
    "properties": {n: {"type": "string", "description": text} for n, text in _PROPERTIES.items()},
    "additionalProperties": False,
}


@dataclass(frozen=True)
class AgentTools:
    """The tools of one request's key."""

    request: AuthedRequest
    ask_in_stream: Callable[[InboxItem], Awaitable[None]] | None
    """For a client from before 2026 that takes elicitations."""

    async def list_tools(self, _: Context, __: object) -> types.ListToolsResult:
        agents = await list_startable_agents(self.request)
        return types.ListToolsResult(tools=list(map(_as_tool, agents)))

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            execution = await self._start(params)
            async with self.request.while_valid(), self._report_progress(context, execution):
                execution = await self._wait(execution)
            question = _takes_forms(context) and await find_question(self.request, execution)
        except PerdureError as error:
            if error.code in ("unknown_agent", "retired_agent"):
                raise MCPError(types.INVALID_PARAMS, error.message) from None
            return _build_result(f"{error.code}: {error.message}", is_error=True)
        if question and question.id not in (params.input_responses or {}):  # or it was dismissed
            asked: Json = {question.id: build_elicitation(question)}
            return types.InputRequiredResult(input_requests=asked, request_state=execution.id)
        return _describe(execution)

    async def _start(self, params: types.CallToolRequestParams) -> Execution:
        """Start an execution, or find the one that the call goes on with."""
        executions = self.request.services.executions
        caller = self.request.caller
        arguments = await self._read_arguments(params)
        if not arguments.execution_id:
            fields = arguments.model_dump(exclude_none=True) | {"agent": params.name}
            return await executions.start(caller, read_as(ExecutionRequest, fields), None)
        execution = await executions.get(caller.tenant, arguments.execution_id)
        if execution.agent != params.name.partition("@")[0]:
            raise NotFound(f"The agent {params.name!r} has no execution {execution.id}.")
        awaited = {wait.inbox_id for wait in execution.waiting_on}
        for id, result in (params.input_responses or {}).items():
            if id in awaited and isinstance(result, types.ElicitResult):
                await pass_on_answer(self.request, id, result)
        return execution

    async def _read_arguments(self, params: types.CallToolRequestParams) -> _Arguments:
        given = {"execution_id": params.request_state} if params.request_state else params.arguments
        try:  # models often fill the arguments that they do not need with empty text
            return read_as(_Arguments, {n: v for n, v in (given or {}).items() if v != ""})
        except Invalid:
            names = {agent.name for agent in await list_startable_agents(self.request)}
            if params.name.partition("@")[0] in names:
                raise
            message = f"There is no tool {params.name[:100]!r}."
            raise Invalid(message, code="unknown_agent") from None

    async def _wait(self, execution: Execution) -> Execution:
        """Wait until it has ended, or waits for something that this call cannot bring about."""
        executions = self.request.services.executions
        tenant = self.request.caller.tenant
        deadline = time.monotonic() + WAIT_SECONDS
        asked = None
        while (seconds := deadline - time.monotonic()) > 0:
            execution = await executions.wait_until_settled(
                tenant, execution.id, seconds, execution
            )
            if asked and asked in (wait.inbox_id for wait in execution.waiting_on):
                await asyncio.sleep(_POLL_SECONDS)  # the answer may reach another process
            elif self.ask_in_stream and (question := await find_question(self.request, execution)):
                asked = question.id
                await self.ask_in_stream(question)
            else:
                break
        return execution

    @asynccontextmanager
    async def _report_progress(self, context: Context, execution: Execution) -> AsyncIterator[None]:
        """Report each step that begins meanwhile, if the client asked for progress."""

        async def report() -> None:
            with Stream(self.request.services, execution.id) as stream, suppress(Stopping):
                async for batch in stream.replay():
                    for event in batch:
                        is_new = event.id > execution.last_event_id
                        if is_new and (message := _describe_step(event)):
                            await context.session.report_progress(event.id, message=message)

        if "progress_token" not in (context.meta or {}):
            yield
            return
        reporting = asyncio.create_task(report())
        try:
            yield
        finally:
            reporting.cancel()
            await asyncio.gather(reporting, return_exceptions=True)


def _as_tool(agent: Definition) -> types.Tool:
    description = agent.definition.get("description") or f"Ask the agent {agent.name}."
    output = OutputSpec.model_validate(given) if (given := agent.definition.get("output")) else None
    schema = output.as_schema(for_checking=True) if output and output.is_data else {}
    return types.Tool(
        name=agent.name,
        description=codec.without_surrogates(description),
        input_schema=_SCHEMA,
        output_schema=codec.without_surrogates(schema) if schema.get("type") == "object" else None,
    )


def _takes_forms(context: Context) -> bool:
    """Tell whether the request itself says so, as those of the protocol of 2026 do."""
    capabilities = context.session.client_capabilities
    elicitation = capabilities and capabilities.elicitation
    return bool(elicitation and (elicitation.form is not None or elicitation.url is None))


def _describe_step(event: LoggedEvent) -> str | None:
    match event.type:
        case "model.started":
            return "Asking the model"
        case "action.started":
            return f"Calling {codec.loads(event.data)['record']['action']}"
        case "step.started":
            return f"Running {codec.loads(event.data)['step']}"
    return None


def _describe(execution: Execution) -> types.CallToolResult:
    meta = {"perdure/execution_id": execution.id, "perdure/status": execution.status}
    if execution.status == "completed":
        data = execution.data if isinstance(execution.data, dict) else None
        shown = None if execution.data_is_private else codec.without_surrogates(data)
        structured = {} if shown is None else {"structured_content": shown}
        return _build_result(format_answer(execution), _meta=meta, **structured)
    text = ": ".join(explain_no_answer(execution))
    if execution.status not in ENDED:
        text += " It goes on. Do not ask anew: call this tool later with that execution_id."
    return _build_result(text, is_error=True, _meta=meta)


def _build_result(text: str, **others: Any) -> types.CallToolResult:
    content = types.TextContent(text=codec.without_surrogates(text))
    return types.CallToolResult(content=[content], **others)
