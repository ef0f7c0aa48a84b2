"""A model request that another framework's client sends, as one step of a workflow.

It takes the path of an agent's own requests (`models/ask.py`), so it streams, is tried again and
counts against the budget as they do. Its journal entries are under `STEP/reply`.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.records import Usage
from perdure.runtime.agent.stream import AnswerStream
from perdure.runtime.context import ExecutionContext
from perdure.runtime.models.ask import ModelCaller
from perdure.runtime.models.attempt import AttemptFault
from perdure.runtime.models.model import (
    DEFAULT_OUTPUT_TOKENS,
    Model,
    ModelRequest,
    OnDelta,
    Permit,
    Reply,
    RequestReport,
)


@dataclass(frozen=True)
class FrameworkReply:
    """A framework's response, in that framework's own JSON."""

    response: Json
    usage: Usage | None
    finish_reason: str = "stop"
    """It is `length` if a cap on output tokens cut the response short."""


Send = Callable[[OnDelta, int | None], Coroutine[Any, Any, FrameworkReply]]
"""Makes one attempt, with that cap on output tokens if one is given. Raises ModelFault."""


@dataclass(frozen=True)
class FrameworkModel:
    """A Model for one request. The framework's client holds its keys and its rate limits."""

    alias: str
    provider: str
    send: Send
    compute_cost: Callable[[Usage], float | None]
    variables: Context
    """The context variables that `send` sees."""
    max_attempts: int = 3
    retry_for: float = 0
    context_tokens: int | None = None
    caches_prompts: bool = False
    overflow_limit: int | None = None

    def note_overflow(self, limit: int) -> None:
        """Remember nothing, since only the framework can shorten its prompt."""

    def wanted_output_tokens(self, request: ModelRequest) -> int:
        return request.max_output_tokens or DEFAULT_OUTPUT_TOKENS

    def cost(self, usage: Usage) -> float | None:
        return self.compute_cost(usage)

    async def acquire_permit(self, request: ModelRequest) -> Permit:
        return lambda _: None

    async def admit_retry(self) -> bool:
        return True

    async def open_report(self, keep_key: str | None) -> RequestReport:
        return RequestReport(model=self.alias)

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        async def pass_on(text: str, reasoning: str, /) -> None:
            report.billable = True
            await on_delta(text, reasoning)

        await report.on_send(request)
        sending = self.send(pass_on, request.max_output_tokens)
        try:
            reply = await asyncio.create_task(sending, context=self.variables.copy())
        except asyncio.CancelledError:
            report.billable = True
            raise
        report.billable = True
        report.usage = reply.usage
        report.finish_reason = reply.finish_reason
        return Reply(
            message=Message(role="assistant", text=codec.dumps(reply.response)),
            cut="model" if reply.finish_reason == "length" else None,
        )


@dataclass(frozen=True)
class _FixedPrompt:
    """A FittedPrompt that is sent as it is."""

    request: ModelRequest

    async def fit(self, model: Model) -> ModelRequest:
        return self.request

    async def shorten(self, model: Model, overflow: AttemptFault) -> bool:
        return False

    def describe_largest_part(self) -> str:
        return "Shorten the agent's history."


async def request_model(
    context: ExecutionContext, step: str, model: FrameworkModel, request: ModelRequest
) -> Json:
    """Return the framework's response. Raises ModelFailed or LimitExceeded."""
    stream = AnswerStream(context.run.journal, step, None, answer=False, hooks=())
    caller = ModelCaller(context.run, context.budget, [model])
    try:
        reply = await caller.ask(f"{step}/reply", _FixedPrompt(request), stream)
    except asyncio.CancelledError:
        if not context.run.stopping:
            stream.discard("cancelled")
        raise
    if reply.cut and reply.cut != "model":
        raise context.budget.build_limit_error(reply.cut)
    return codec.loads(reply.message.text)
