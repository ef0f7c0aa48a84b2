"""One reply from a model, through retries and fallbacks.

Journal entries, under the reply's name:

    NAME/attempt/N          noted before the request, so ahead of any text it streams
    NAME/attempt/N/fault    why it gave no reply
    NAME                    the reply
"""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Protocol

from pydantic import BaseModel

from perdure.runtime.core.errors import ModelFailed
from perdure.runtime.core.events import ModelFinished, ModelStarted
from perdure.runtime.core.records import Error
from perdure.runtime.durable.run import Run
from perdure.runtime.models.budget import Budget, Reservation
from perdure.runtime.models.model import Model, ModelFault, ModelRequest, Receipt, Reply

FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 30.0, 3600.0


class Audience(Protocol):
    """Where a reply shows while it is being written."""

    step: str

    async def hear(self, text: str, reasoning: str, /) -> None: ...

    def flush(self) -> None:
        """The attempt gave a reply: emit all that is still held back."""

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        """Withdraw the attempt's text. `inherited`: an earlier worker may have shown some."""


class _Fault(BaseModel):
    message: str
    may_pass: bool = True
    counts: bool = True
    """Against `max_attempts`. A crash does not, nor a refusal of one key out of several."""
    retry_after: float | None = None


@dataclass(frozen=True)
class Asker:
    run: Run
    budget: Budget
    models: Sequence[Model]
    """The chosen model, then its fallbacks."""

    async def ask(self, name: str, request: ModelRequest, audience: Audience) -> Reply:
        if (entry := self.run.journal.get(name)) is not None:
            return Reply.model_validate(entry)
        numbers = count(1)
        causes: list[str] = []
        for model in self.models:
            failures = 0
            while failures < model.max_attempts:
                number = next(numbers)
                result = await self._attempt(name, number, model, request, audience)
                if isinstance(result, Reply):
                    return result
                if not result.counts:
                    continue
                if not result.may_pass:
                    raise ModelFailed(" ".join([*causes, result.message]))
                if (failures := failures + 1) == model.max_attempts:
                    causes.append(result.message)
                else:
                    pause = _backoff(failures, result.retry_after)
                    await self.run.sleep(f"{name}/attempt/{number}/backoff", pause, backoff=True)
        raise ModelFailed(" ".join(causes))

    async def _attempt(
        self, name: str, number: int, model: Model, request: ModelRequest, audience: Audience
    ) -> Reply | _Fault:
        journal, attempt = self.run.journal, f"{name}/attempt/{number}"
        if (entry := journal.get(f"{attempt}/fault")) is not None:
            return _Fault.model_validate(entry)
        result: Reply | _Fault
        if journal.get(attempt) is not None:
            result = _Fault(message="The worker stopped during the request.", counts=False)
            audience.discard("takeover", inherited=True)
        else:
            await self.run.may_start()
            reservation = await self.budget.reserve(model, request)
            journal.record(attempt, {"alias": model.alias}, "note")
            journal.emit(ModelStarted(step=audience.step, alias=model.alias, attempt=number))
            result = await self._request(number, model, request, reservation, audience)
        if isinstance(result, Reply):
            journal.record(name, result)
        else:
            journal.record(f"{attempt}/fault", result, "note")
        return result

    async def _request(
        self,
        number: int,
        model: Model,
        request: ModelRequest,
        reservation: Reservation,
        audience: Audience,
    ) -> Reply | _Fault:
        receipt, started = Receipt(), time.monotonic()
        error: Error | None = Error(code="cancelled", message="The request was abandoned.")
        if reservation.most:
            request = replace(request, max_output_tokens=reservation.most.output_tokens)
        try:
            if self.budget.is_limited:
                await self.run.journal.commit()
            reply = await model.complete(request, audience.hear, receipt)
        except ModelFault as fault:
            error = Error(code=ModelFailed.code, message=f"Model {model.alias!r}: {fault}")
            audience.discard("model_failed")
            return _Fault(
                message=error.message,
                may_pass=fault.may_pass,
                counts=not fault.another_key,
                retry_after=fault.retry_after,
            )
        else:
            error = None
            audience.flush()
            reply.cut = reply.cut and (reservation.capped_by or reply.cut)
            return reply
        finally:
            finished = ModelFinished(
                step=audience.step,
                alias=model.alias,
                attempt=number,
                provider=model.provider,
                model=receipt.model,
                key_id=receipt.key_id,
                finish_reason=receipt.finish_reason,
                first_event_seconds=receipt.first_event_seconds,
                seconds=round(time.monotonic() - started, 4),
                usage=self.budget.settle(reservation, model, receipt),
                error=error,
            )
            self.run.journal.emit(finished)


def _backoff(failures: int, retry_after: float | None) -> float:
    """Jittered, so that executions which failed together do not return together."""
    ceiling = min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), MAX_BACKOFF)
    return min(retry_after or 0, MAX_RETRY_AFTER) + ceiling * random.uniform(0.5, 1)
