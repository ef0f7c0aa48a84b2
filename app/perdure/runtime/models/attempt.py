"""One request to a model: its rate-limit permit, its reservation and its usage.

Journal entries, under the reply's name:

    NAME/attempt/N/queue/K      a pause, because too many others were waiting for the model
    NAME/attempt/N              noted before the request, so ahead of any text it streams
    NAME/attempt/N/abandoned    its worker dropped it, and has accounted for it
    NAME/attempt/N/fault        why it gave no reply
    NAME                        the reply
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from itertools import count
from typing import Protocol

from pydantic import BaseModel, Field

from perdure.core import clock
from perdure.core.backoff import Backoff
from perdure.core.errors import ModelFailed
from perdure.core.events import ModelFinished, ModelStarted
from perdure.core.messages import Message
from perdure.core.records import Error, Usage
from perdure.core.redaction import HIDDEN
from perdure.runtime.durable.run import SHORT_BACKOFF, Run
from perdure.runtime.durable.sent_request import SentRequest
from perdure.runtime.models.budget import Budget, Reservation
from perdure.runtime.models.model import (
    FaultKind,
    Model,
    ModelFault,
    ModelRequest,
    Permit,
    Reply,
    RequestReport,
)
from perdure.runtime.models.tokens import estimate_request

_IN_QUEUE = Backoff(first=5.0, longest=50.0, factor=1.4, jitter=(0.01, 1))


class StreamSink(Protocol):
    """Where a reply shows while it is being written."""

    @property
    def step(self) -> str: ...

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        """Take the next piece of the reply."""

    def flush(self) -> None:
        """Emit all that is still held back, since the attempt gave a reply."""

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        """Withdraw the attempt's text. `inherited`: an earlier worker may have shown some."""


class AttemptFault(BaseModel):
    """Why an attempt gave no reply. A stored format."""

    message: str
    may_pass: bool = True
    """Whether it is retryable."""
    counts: bool = True
    """Against `max_attempts`, which a crash does not."""
    retry_after: float | None = None
    key_id: str | None = None
    spare_keys: int = 0
    status: int | None = None
    kind: FaultKind | None = None
    at: datetime = Field(default_factory=clock.now)
    prompt_tokens: int = 0
    """After an overflow: the prompt's estimated size."""
    share_that_fits: float | None = None
    """After an overflow: how much of the prompt fits, if the provider said."""


class ModelAttempt:
    """One numbered try at a reply, which a replay reads from the journal."""

    def __init__(
        self,
        run: Run,
        budget: Budget,
        reply_name: str,
        number: int,
        model: Model,
        sink: StreamSink,
        *,
        is_confidential: bool = False,
    ) -> None:
        self._is_confidential = is_confidential
        self.name = f"{reply_name}/attempt/{number}"
        self._run = run
        self._journal = run.journal
        self._budget = budget
        self._reply_name = reply_name
        self._number = number
        self._model = model
        self._sink = sink
        self._report = RequestReport()

    async def make(
        self, prepare: Callable[[Model], Awaitable[ModelRequest]], keep_key: str | None
    ) -> Reply | AttemptFault:
        """Send the request that `prepare` gives, unless the journal says how that went."""
        journal = self._journal
        if (entry := journal.get(f"{self.name}/fault")) is not None:
            return AttemptFault.model_validate(entry)
        result: Reply | AttemptFault
        if (note := journal.get(self.name)) is not None:
            result = AttemptFault(message="The worker stopped during the request.", counts=False)
            if journal.get(f"{self.name}/abandoned") is None:
                self._report = RequestReport(model=note.get("model"), key_id=note.get("key_id"))
                lost = Error(code="worker_lost", message=result.message)
                self._emit_finished(Usage(**note["reserved"] or {}), None, lost)
            self._sink.discard("takeover", inherited=True)
        else:
            request = await prepare(self._model)
            release_permit = await self._acquire_permit(request)
            try:
                self._report = await self._model.open_report(keep_key)
                self._report.on_send = self._log_request
                result = await self._request(request)
            finally:
                release_permit(self._report.usage if self._report.billable else Usage())
                self._report = RequestReport()  # a cycle would keep the run until a collection
        if isinstance(result, Reply):
            journal.record(self._reply_name, result)
        else:
            journal.record(f"{self.name}/fault", result, "note")
        return result

    async def _acquire_permit(self, request: ModelRequest) -> Permit:
        for number in count(1):
            name = f"{self.name}/queue/{number}"
            if self._journal.get(f"{name}/timer") is None:
                await self._run.pause_if_draining()
                release_permit = await self._model.acquire_permit(request)
                if release_permit:
                    if not self._run.draining:
                        return release_permit
                    release_permit(Usage())
                    await self._run.pause_if_draining()
            pause = SHORT_BACKOFF + _IN_QUEUE.pause_after(number)  # long enough to free the worker
            await self._run.sleep(name, pause, backoff=True)
        raise AssertionError("unreachable")

    async def _request(self, request: ModelRequest) -> Reply | AttemptFault:
        model = self._model
        sink = self._sink
        journal = self._journal
        reservation = await self._budget.reserve(model, request)
        intent = {"alias": model.alias, "model": self._report.model, "key_id": self._report.key_id}
        journal.record(self.name, intent | {"reserved": reservation.max_usage}, "note")
        journal.emit(ModelStarted(step=sink.step, alias=model.alias, attempt=self._number))
        if reservation.cap:
            request = replace(request, max_output_tokens=reservation.cap)
        started = time.monotonic()
        try:
            if self._budget.is_limited:
                await journal.commit()
            reply = await model.complete(request, sink.on_delta, self._report)
        except ModelFault as fault:
            message = f"Model {model.alias!r}: {fault}"
            sink.discard("model_failed")
            self._settle(reservation, started, Error(code=ModelFailed.code, message=message))
            return AttemptFault(
                message=message,
                key_id=self._report.key_id,
                prompt_tokens=estimate_request(request) if fault.kind == "overflow" else 0,
                may_pass=fault.retryable,
                **vars(fault),
            )
        except asyncio.CancelledError:
            journal.record(f"{self.name}/abandoned", {}, "note")
            self._settle(reservation, started, Error(code="cancelled", message="It was abandoned."))
            raise
        sink.flush()
        self._settle(reservation, started, None)
        if reply.cut and reservation.capped_by:
            reply.cut = reservation.capped_by
        reply.key_id = self._report.key_id
        return reply

    async def _log_request(self, request: ModelRequest) -> None:
        messages = request.messages
        if self._is_confidential:
            messages = [Message(role=message.role, text=HIDDEN) for message in messages]
        cap = {"max_tokens": request.max_output_tokens} if request.max_output_tokens else {}
        sent = SentRequest(
            step=self._sink.step,
            attempt=self._number,
            alias=self._model.alias,
            model=self._report.model,
            messages=messages,
            tools=request.tools,
            options={**request.options, **cap},
            schema=request.schema,
        )
        await self._journal.log_request(sent)

    def _settle(self, reservation: Reservation, started: float, error: Error | None) -> None:
        spent = self._budget.settle(reservation, self._model, self._report)
        self._emit_finished(spent, round(time.monotonic() - started, 4), error)

    def _emit_finished(self, spent: Usage, seconds: float | None, error: Error | None) -> None:
        report = self._report
        finished = ModelFinished(
            step=self._sink.step,
            alias=self._model.alias,
            attempt=self._number,
            provider=self._model.provider,
            model=report.model,
            key_id=report.key_id,
            finish_reason=report.finish_reason,
            first_event_seconds=report.first_event_seconds,
            seconds=seconds,
            usage=spent + Usage(model_requests=1),
            error=error,
        )
        self._journal.emit(finished)
