"""Limits on what an execution may spend.

Before each request, the most it could cost is reserved and committed, and its output is capped to
match. So parallel steps cannot overshoot together, and a request lost in a crash stays paid for.
A request leaves room to be made once more, so that losing it does not end the execution.
"""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.errors import LimitExceeded, ModelFailed
from perdure.core.models import Count, Seconds, StrictModel
from perdure.core.records import Usage
from perdure.runtime.durable.journal import UsageMeter
from perdure.runtime.models.model import MIN_OUTPUT_TOKENS, Model, ModelRequest, RequestReport

MIN_SHARE_TOKENS = 64
"""Room is not shared with a retry if that would leave each less output than this."""
MESSAGE_TOKENS = 8
TOOLS_TOKENS = 600
MEDIA_TOKENS = 5000
"""Allowances for what providers add around messages and tools, and charge for an image."""


class Limits(StrictModel):
    """The most that an execution may do and spend."""

    max_turns: Count = 20
    max_model_requests: Count | None = None
    max_tokens: Count | None = None
    max_cost_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    max_seconds: Seconds | None = Field(None, description="Not counting time queued or waiting.")
    max_steps: Count = Field(100_000, description="Of a flow, counting each try.")
    max_signals: Count = Field(20_000, description="Of a flow, emitted or sent from outside.")


@dataclass(frozen=True, eq=False)
class Reservation:
    """What is held of the budget for one request in flight."""

    max_usage: Usage | None = None
    cap: int | None = None
    """On the request's output tokens."""
    capped_by: Literal["max_tokens", "max_cost_usd"] | None = None


class Budget:
    """An execution's limits, applied to its model requests."""

    def __init__(self, limits: Limits, meter: UsageMeter) -> None:
        self.limits = limits
        self._meter = meter
        self._held: list[Reservation] = []
        self._settled = asyncio.Event()
        self.is_limited = bool(
            limits.max_model_requests or limits.max_tokens or limits.max_cost_usd
        )

    async def reserve(self, model: Model, request: ModelRequest) -> Reservation:
        """Count the request and hold what it may cost. Raises LimitExceeded."""
        reservation = Reservation()
        limits = self.limits
        if limits.max_tokens or limits.max_cost_usd:
            reservation = await self._fit(model, request)
        max_requests = limits.max_model_requests
        if max_requests and self._meter.usage.model_requests >= max_requests:
            raise self.build_limit_error("max_model_requests")
        self._meter.usage += Usage(model_requests=1)
        if reservation.max_usage:
            self._held.append(reservation)
            self._meter.reserved += reservation.max_usage
        return reservation

    def settle(self, reservation: Reservation, model: Model, report: RequestReport) -> Usage:
        """Charge what was reported or, if work may have been done unreported, what was held."""
        spent = _compute_charge(reservation.max_usage, report)
        if spent.tokens:
            spent.cost_usd = model.cost(spent)
        self._meter.usage += spent
        if reservation.max_usage:
            self._held.remove(reservation)
            self._meter.reserved = sum(
                (held.max_usage for held in self._held if held.max_usage), Usage()
            )
            self._settled.set()
        return spent

    def build_limit_error(self, limit: str) -> LimitExceeded:
        """Make the error for the limit of that name."""
        return LimitExceeded(limit, getattr(self.limits, limit))

    async def _fit(self, model: Model, request: ModelRequest) -> Reservation:
        prompt = Usage(input_tokens=_estimate_max_input_tokens(request))
        wanted = model.wanted_output_tokens(request)
        while True:
            limit, room = self._measure_room(model, prompt)
            if not request.max_output_tokens or room < wanted:  # a cap that was asked for stands
                shared_limit, for_two = self._measure_room(model, prompt + prompt)
                if for_two / 2 >= MIN_SHARE_TOKENS:
                    limit = shared_limit
                    room = for_two / 2
            if room >= max(wanted, MIN_OUTPUT_TOKENS) or not self._held:
                break
            self._settled.clear()  # others hold more than they will use, so wait for the change
            await self._settled.wait()
        if room < MIN_OUTPUT_TOKENS:
            raise self.build_limit_error(limit)
        cap = int(min(room, wanted))
        max_usage = prompt + Usage(output_tokens=max(cap, MIN_OUTPUT_TOKENS))
        max_usage.cost_usd = _estimate_max_cost(model, max_usage)
        return Reservation(max_usage, cap, limit if cap < wanted else None)

    def _measure_room(
        self, model: Model, prompt: Usage
    ) -> tuple[Literal["max_tokens", "max_cost_usd"], float]:
        """Return the tighter limit, and how many output tokens it leaves after this prompt."""
        taken = self._meter.usage + self._meter.reserved
        limits = self.limits
        by_tokens = float("inf")
        by_cost = float("inf")
        if limits.max_tokens:
            by_tokens = limits.max_tokens - taken.tokens - prompt.tokens
        if limits.max_cost_usd:
            base = _estimate_max_cost(model, prompt)
            more = _estimate_max_cost(model, prompt + Usage(output_tokens=1000))
            if base is None or more is None:
                raise ModelFailed(f"max_cost_usd is set, but {model.alias!r} has no known price.")
            left = limits.max_cost_usd - (taken.cost_usd or 0) - base
            if more > base:
                by_cost = left / (more - base) * 1000
            elif left < 0:
                by_cost = 0
        return ("max_tokens", by_tokens) if by_tokens <= by_cost else ("max_cost_usd", by_cost)


def _estimate_max_cost(model: Model, usage: Usage) -> float | None:
    """Return the most that the usage can cost.

    Writing a prompt to the cache may cost more than only reading it.
    """
    plain = model.cost(usage)
    if plain is None or not model.caches_prompts:
        return plain
    written = usage.model_copy(update={"cache_write_tokens": usage.input_tokens})
    return max(plain, model.cost(written) or 0)


def _compute_charge(held: Usage | None, report: RequestReport) -> Usage:
    if report.usage is None:
        return held.model_copy() if held and report.billable else Usage()
    spent = report.usage.model_copy()
    if held:
        spent.input_tokens = spent.input_tokens or held.input_tokens
        # Some providers report the input first, and the output last.
        if report.billable and not report.finish_reason:
            spent.output_tokens = max(spent.output_tokens, held.output_tokens)
    return spent


def _estimate_max_input_tokens(request: ModelRequest) -> int:
    """Return an upper bound on a request's input tokens.

    No tokenizer makes more than one token of a byte.
    """
    total = len(codec.encode(request.tools)) + TOOLS_TOKENS if request.tools else 0
    for message in request.messages:
        total += MESSAGE_TOKENS + len(codec.encode(message.text))
        if message.calls or message.opaque:
            total += len(codec.encode([message.calls, message.opaque]))
        for media in message.media:
            total += MEDIA_TOKENS + (0 if media.is_image else len(media.data))
    return total
