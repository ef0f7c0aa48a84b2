"""One reply from a model, through retries and fallbacks.

Journal entries, under the reply's name:

    NAME/attempt/N/queue/K      a pause, because too many others were waiting for the model
    NAME/attempt/N              noted before the request, so ahead of any text it streams
    NAME/attempt/N/abandoned    its worker dropped it, and has accounted for it
    NAME/attempt/N/fault        why it gave no reply
    NAME/attempt/N/backoff      the pause after that
    NAME                        the reply
"""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Protocol

from pydantic import BaseModel

from perdure.runtime.core.errors import ModelFailed
from perdure.runtime.core.events import ModelFinished, ModelStarted
from perdure.runtime.core.records import Error, Usage
from perdure.runtime.durable.run import SHORT_BACKOFF, Run
from perdure.runtime.models.budget import Budget, Reservation
from perdure.runtime.models.model import (
    MAX_RETRY_AFTER,
    Model,
    ModelFault,
    ModelRequest,
    Receipt,
    Reply,
    Turn,
)

FIRST_BACKOFF, MAX_BACKOFF = 0.5, 30.0
FALLBACK_AFTER = 60.0
"""A longer Retry-After is not waited out while there is another model to ask."""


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
    """Against `max_attempts`, which a crash does not."""
    retry_after: float | None = None
    key_id: str | None = None
    spare_keys: int = 0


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
            keep_key: str | None = None
            failures, swaps = 0, 0
            while True:
                attempt = _Attempt(self, name, next(numbers), model, audience)
                result = await attempt.make(request, keep_key)
                if isinstance(result, Reply):
                    return result
                # Only a status that the pool lists is a reason to try another key.
                keep_key = None if result.spare_keys else result.key_id
                if not result.counts or (swaps := swaps + 1) <= result.spare_keys:
                    continue
                if not result.may_pass:
                    raise ModelFailed(" ".join([*causes, result.message]))
                failures, swaps = failures + 1, 0
                is_away = (result.retry_after or 0) > FALLBACK_AFTER
                if failures == model.max_attempts or (is_away and model is not self.models[-1]):
                    causes.append(result.message)
                    break
                pause = _backoff(failures, result.retry_after)
                await self.run.sleep(f"{attempt.name}/backoff", pause, backoff=True)
        raise ModelFailed(" ".join(causes))


class _Attempt:
    def __init__(
        self, asker: Asker, reply: str, number: int, model: Model, audience: Audience
    ) -> None:
        self._run, self._journal, self._budget = asker.run, asker.run.journal, asker.budget
        self._reply, self._number, self._model, self._audience = reply, number, model, audience
        self.name = f"{reply}/attempt/{number}"
        self._receipt = Receipt()

    async def make(self, request: ModelRequest, keep_key: str | None) -> Reply | _Fault:
        journal = self._journal
        if (entry := journal.get(f"{self.name}/fault")) is not None:
            return _Fault.model_validate(entry)
        result: Reply | _Fault
        if (note := journal.get(self.name)) is not None:
            result = _Fault(message="The worker stopped during the request.", counts=False)
            if journal.get(f"{self.name}/abandoned") is None:
                self._receipt = Receipt(model=note.get("model"), key_id=note.get("key_id"))
                lost = Error(code="worker_lost", message=result.message)
                self._account(Usage(**note["reserved"] or {}), None, lost)
            self._audience.discard("takeover", inherited=True)
        else:
            end_turn = await self._wait_turn(request)
            try:
                self._receipt = await self._model.open_receipt(keep_key)
                result = await self._request(request)
            finally:
                end_turn(self._receipt.usage if self._receipt.billable else Usage())
        if isinstance(result, Reply):
            journal.record(self._reply, result)
        else:
            journal.record(f"{self.name}/fault", result, "note")
        return result

    async def _wait_turn(self, request: ModelRequest) -> Turn:
        for number in count(1):
            name = f"{self.name}/queue/{number}"
            if self._journal.get(f"{name}/timer") is None:
                await self._run.may_start()
                if turn := await self._model.wait_turn(request):
                    if not self._run.draining:
                        return turn
                    turn(Usage())
                    await self._run.may_start()
            # Longer than a short back-off, so that the worker is free meanwhile.
            pause = SHORT_BACKOFF * (1.01 + random.random() * min(number, 10))
            await self._run.sleep(name, pause, backoff=True)
        raise AssertionError("unreachable")

    async def _request(self, request: ModelRequest) -> Reply | _Fault:
        model, audience, journal = self._model, self._audience, self._journal
        reservation = await self._budget.reserve(model, request)
        asked = {"alias": model.alias, "model": self._receipt.model, "key_id": self._receipt.key_id}
        journal.record(self.name, asked | {"reserved": reservation.most}, "note")
        journal.emit(ModelStarted(step=audience.step, alias=model.alias, attempt=self._number))
        if reservation.cap:
            request = replace(request, max_output_tokens=reservation.cap)
        started = time.monotonic()
        try:
            if self._budget.is_limited:
                await journal.commit()
            reply = await model.complete(request, audience.hear, self._receipt)
        except ModelFault as fault:
            message = f"Model {model.alias!r}: {fault}"
            audience.discard("model_failed")
            self._settle(reservation, started, Error(code=ModelFailed.code, message=message))
            return _Fault(message=message, key_id=self._receipt.key_id, **vars(fault))
        except asyncio.CancelledError:
            journal.record(f"{self.name}/abandoned", {}, "note")
            self._settle(reservation, started, Error(code="cancelled", message="It was abandoned."))
            raise
        audience.flush()
        self._settle(reservation, started, None)
        reply.cut = reply.cut and (reservation.capped_by or reply.cut)
        return reply

    def _settle(self, reservation: Reservation, started: float, error: Error | None) -> None:
        spent = self._budget.settle(reservation, self._model, self._receipt)
        self._account(spent, round(time.monotonic() - started, 4), error)

    def _account(self, spent: Usage, seconds: float | None, error: Error | None) -> None:
        receipt = self._receipt
        finished = ModelFinished(
            step=self._audience.step,
            alias=self._model.alias,
            attempt=self._number,
            provider=self._model.provider,
            model=receipt.model,
            key_id=receipt.key_id,
            finish_reason=receipt.finish_reason,
            first_event_seconds=receipt.first_event_seconds,
            seconds=seconds,
            usage=spent + Usage(model_requests=1),
            error=error,
        )
        self._journal.emit(finished)


def _backoff(failures: int, retry_after: float | None) -> float:
    """Jittered, so that executions which failed together do not return together."""
    ceiling = min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), MAX_BACKOFF)
    return min(retry_after or 0, MAX_RETRY_AFTER) + ceiling * random.uniform(0.5, 1)
