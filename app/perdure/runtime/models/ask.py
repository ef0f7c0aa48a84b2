"""One reply from a model, through retries, fallbacks and outages.

Journal entries under the reply's name, besides those of `attempt.py`:

    NAME/attempt/N/backoff      the pause after a fault
    NAME/outage/R               the Rth wait for a provider, once every model has been tried
    NAME/outage/R/admitted      the aliases that were tried after it
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import Protocol

from perdure.core import clock
from perdure.core.backoff import Backoff
from perdure.core.errors import ModelFailed
from perdure.core.events import ModelWaiting
from perdure.core.records import Error
from perdure.runtime.durable.run import SHORT_BACKOFF, Run
from perdure.runtime.models.attempt import AttemptFault, ModelAttempt, StreamSink
from perdure.runtime.models.budget import Budget
from perdure.runtime.models.model import MAX_RETRY_AFTER, Model, ModelRequest, Reply

_BETWEEN_ATTEMPTS = Backoff(first=0.5, longest=30.0, jitter=(0.5, 1))
_DURING_OUTAGE = Backoff(first=2.5, longest=30.0, jitter=(0.5, 1))
FALLBACK_AFTER = 60.0
"""A longer Retry-After is not waited out while there is another model to ask."""
_ALIAS_SPECIFIC_STATUSES = (401, 402, 403, 404)


class FittedPrompt(Protocol):
    """What is asked, in a size that suits whichever model is tried."""

    async def fit(self, model: Model) -> ModelRequest:
        """Return the request, cut to the model's window."""

    async def shorten(self, model: Model, overflow: AttemptFault) -> bool:
        """Make it shorter than the one that was refused. False if that cannot be done."""

    def describe_largest_part(self) -> str:
        """Return a sentence for the error of a prompt that cannot be made to fit."""


@dataclass(frozen=True)
class ModelCaller:
    """A model and its fallbacks, as one execution calls them."""

    run: Run
    budget: Budget
    models: Sequence[Model]
    """The chosen model, then its fallbacks."""
    is_confidential: bool = False
    """If so, the log of requests keeps none of the messages' text."""

    async def ask(
        self, name: str, prompt: FittedPrompt, sink: StreamSink, key_id: str | None = None
    ) -> Reply:
        """Get a reply, by that key of a pool if it is still usable. Raises ModelFailed."""
        await self.run.journal.load([name])
        if (entry := self.run.journal.get(name)) is not None:
            return Reply.model_validate(entry)
        return await _ReplyAttempts(self, name, prompt, sink, key_id).get_reply()


@dataclass
class _Outage:
    model: Model
    ends_at: datetime
    """When the model is given up."""


class _ReplyAttempts:
    """The search for one reply, with the faults that it has met so far."""

    def __init__(
        self,
        caller: ModelCaller,
        name: str,
        prompt: FittedPrompt,
        sink: StreamSink,
        key_id: str | None,
    ) -> None:
        self._run = caller.run
        self._budget = caller.budget
        self._models = caller.models
        self._is_confidential = caller.is_confidential
        self._name = name
        self._prompt = prompt
        self._sink = sink
        self._key_id = key_id
        self._attempts = 0
        self._faults: dict[str, AttemptFault] = {}
        """The latest of each alias."""
        self._shortened_for: set[str] = set()
        self._down: set[str] = set()
        self._other_faults: Counter[str] = Counter()
        """Such as stalls and cut streams. They may be charged for, so waiting allows no more."""

    async def get_reply(self) -> Reply:
        for model in self._models:
            if reply := await self._retry(model):
                return reply
        if reply := await self._wait_out_outages():
            return reply
        raise ModelFailed(self._describe_faults())

    async def _retry(self, model: Model) -> Reply | None:
        """Try one model up to its `max_attempts`."""
        for failures in count(1):
            if reply := await self._try(model):
                return reply
            fault = self._faults[model.alias]
            if failures >= model.max_attempts or _is_permanent(fault):
                break
            if (fault.retry_after or 0) > FALLBACK_AFTER and model is not self._models[-1]:
                break
            pause = min(fault.retry_after or 0, MAX_RETRY_AFTER)
            pause += _BETWEEN_ATTEMPTS.pause_after(failures)
            name = f"{self._name}/attempt/{self._attempts}/backoff"
            if pause > SHORT_BACKOFF:
                self._emit_waiting(name, model, pause, None)
            await self._run.sleep(name, pause, backoff=True)
        return None

    async def _try(self, model: Model) -> Reply | None:
        """Make an attempt, and again at once after a crash, with another key, or shortened."""
        key_swaps = 0
        while True:
            self._attempts += 1
            attempt = ModelAttempt(
                self._run,
                self._budget,
                self._name,
                self._attempts,
                model,
                self._sink,
                is_confidential=self._is_confidential,
            )
            result = await attempt.make(self._prompt.fit, self._key_id)
            if isinstance(result, Reply):
                return result
            if not result.counts:
                continue
            self._faults[model.alias] = result
            # Only a status that the pool lists is a reason to try another key.
            self._key_id = None if result.spare_keys else result.key_id
            if result.kind == "overflow":
                await self._shorten(model, result)
                continue
            key_swaps += 1
            if key_swaps > result.spare_keys:
                break
        self._note_fault(model, result)
        return None

    def _note_fault(self, model: Model, fault: AttemptFault) -> None:
        """Raise ModelFailed if no other model, and no waiting, can mend it."""
        if fault.kind == "outage":
            self._down.add(model.alias)
        elif fault.may_pass:
            self._other_faults[model.alias] += 1
        elif fault.kind != "quota":
            others = (other for other in self._models if other is not model)
            # A fallback that is set up wrongly should not cost the run its first model.
            if fault.status not in _ALIAS_SPECIFIC_STATUSES or not any(
                map(self._waits_for, others)
            ):
                raise ModelFailed(self._describe_faults())

    async def _shorten(self, model: Model, overflow: AttemptFault) -> None:
        if model.alias in self._shortened_for or not await self._prompt.shorten(model, overflow):
            raise ModelFailed(f"{self._describe_faults()} {self._prompt.describe_largest_part()}")
        self._shortened_for.add(model.alias)

    async def _wait_out_outages(self) -> Reply | None:
        outages = [
            _Outage(model, self._faults[model.alias].at + timedelta(seconds=model.retry_for))
            for model in self._models
            if self._waits_for(model)
        ]
        for number in count(1):
            outages = [each for each in outages if self._has_time_left(each)]
            if not outages:
                break
            name = f"{self._name}/outage/{number}"
            await self._pause(name, number, outages)
            for model in await self._admit_models(f"{name}/admitted", outages):
                if reply := await self._try(model):
                    return reply
        return None

    def _waits_for(self, model: Model) -> bool:
        if model.alias not in self._down or _is_permanent(self._faults[model.alias]):
            return False
        return model.retry_for > 0 and self._other_faults[model.alias] < model.max_attempts

    def _has_time_left(self, outage: _Outage) -> bool:
        """Tell whether the model is still worth waiting for.

        It goes by journaled times alone, so that a replay decides alike.
        """
        return self._waits_for(outage.model) and self._ready_at(outage) < outage.ends_at

    def _ready_at(self, outage: _Outage) -> datetime:
        fault = self._faults[outage.model.alias]
        return fault.at + timedelta(seconds=min(fault.retry_after or 0, MAX_RETRY_AFTER))

    async def _pause(self, name: str, number: int, outages: Sequence[_Outage]) -> None:
        first = min(outages, key=self._ready_at)
        gives_up_at = max(outage.ends_at for outage in outages)
        seconds = max(0, clock.seconds_until(self._ready_at(first)))
        seconds += _DURING_OUTAGE.pause_after(number)
        seconds = max(0, min(seconds, clock.seconds_until(gives_up_at)))
        self._emit_waiting(name, first.model, seconds, gives_up_at)
        await self._run.sleep(name, seconds, backoff=True, may_hold_worker=False)

    def _emit_waiting(
        self, pause: str, model: Model, seconds: float, gives_up_at: datetime | None
    ) -> None:
        """Say on the stream that the pause of that name begins, unless it has begun."""
        if self._run.journal.get(f"{pause}/timer") is None:
            waiting = ModelWaiting(
                step=self._sink.step,
                alias=model.alias,
                error=Error(code=ModelFailed.code, message=self._faults[model.alias].message),
                until=clock.after(seconds),
                gives_up_at=gives_up_at,
            )
            self._run.journal.emit(waiting)

    async def _admit_models(self, name: str, outages: Sequence[_Outage]) -> list[Model]:
        """Choose the models to try now. One whose time is up gets a last try in any case."""
        if (entry := self._run.journal.get(name)) is None:
            now = clock.now()
            aliases = [
                outage.model.alias
                for outage in outages
                if now >= outage.ends_at
                or (now >= self._ready_at(outage) and await outage.model.admit_retry())
            ]
            entry = {"aliases": aliases}
            self._run.journal.record(name, entry, "note")
        return [outage.model for outage in outages if outage.model.alias in entry["aliases"]]

    def _describe_faults(self) -> str:
        return " ".join(fault.message for fault in self._faults.values())


def _is_permanent(fault: AttemptFault) -> bool:
    return not fault.may_pass or fault.kind == "quota"
