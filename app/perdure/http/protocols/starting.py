"""Starting a request once, however often its client sends it."""

import asyncio
import re
from dataclasses import dataclass
from typing import Self

from perdure.core.codec import Json
from perdure.core.errors import Unavailable
from perdure.core.ids import derived_id
from perdure.core.records import Execution
from perdure.features.conversations.service import TurnRequest
from perdure.features.executions.launch import Idempotency, hash_request
from perdure.features.retries.service import Attempt
from perdure.http.routing import AuthedRequest
from perdure.http.streaming import Stream

_RETRY_COUNT = "x-stainless-retry-count"
"""OpenAI's clients number their attempts in it, from 0. They also obey `x-should-retry`."""
_AI_SDK = re.compile(r"\bai-sdk[/-]")
"""In its User-Agent, which has a slash up to version 6 and a hyphen from 7."""
_NAMES_A_PERSON = re.compile(r"user|session|conversation|chat-id")
"""Of the headers in which a gateway or a chat server says whose request it passes on."""


async def start_once(
    request: AuthedRequest,
    turn: TurnRequest,
    identity: Json,
    *,
    said: Json = None,
    answers_again: bool = False,
) -> Execution:
    """Start a turn that its protocol can name, or return the execution that has that name.

    One that failed without having written is started again, and with `answers_again` so is one
    that completed. `said` must be the same each time.
    """
    services = request.services
    caller = request.caller
    key = derived_id("turn", caller.key_id, hash_request([turn.request.agent, identity]).hex())
    while True:
        idempotency = Idempotency(key, hash_request(said))
        execution = await services.conversations.start(caller, turn, idempotency)
        may_repeat = answers_again or execution.status in ("failed", "cancelled")
        if not (may_repeat and await services.retries.can_run_again(execution)):
            return execution
        key = derived_id("turn", key)


@dataclass
class Exchange:
    """A request of a protocol that gives it no name, from its start until it is answered."""

    request: AuthedRequest
    attempt: Attempt | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.attempt:
            self.request.services.retries.release(self.attempt)

    async def start(self, turn: TurnRequest, idempotency_key: str | None) -> Execution:
        """Start the turn, or return the execution that an earlier attempt at it started."""
        request = self.request
        conversations = request.services.conversations
        if idempotency_key:
            idempotency = Idempotency.from_key(idempotency_key, turn.describe)
            return await conversations.start(request.caller, turn, idempotency)
        if turn.caller_turn and turn.caller_turn.carried:  # its calls' ids are nobody else's
            said = {n: v for n, v in request.document.items() if not n.startswith("stream")}
            return await start_once(request, turn, said)
        count = request.headers.get(_RETRY_COUNT)
        is_retry = None if count is None else count != "0"
        self.attempt = Attempt(request.caller.tenant, _fingerprint(request), is_retry)
        return await conversations.start_unless_retried(request.caller, turn, self.attempt)

    async def wait(self, execution: Execution, seconds: float) -> Execution:
        """Wait until the execution ends or waits, the time is up, or the client has gone."""
        request = self.request
        executions = request.services.executions
        settling = executions.wait_until_settled(
            request.caller.tenant, execution.id, seconds, execution
        )
        async with request.while_valid():
            if not self._is_on_record:
                return await settling
            waiting = asyncio.create_task(settling)
            leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnect
            try:
                await asyncio.wait([waiting, leaving], return_when=asyncio.FIRST_COMPLETED)
                if not leaving.done():
                    return waiting.result()
            finally:
                waiting.cancel()
                leaving.cancel()
        await self.close(is_answered=False)
        return execution

    def pass_to(self, stream: Stream) -> "Exchange":
        """Return the exchange for a stream to close, which outlasts this one's block."""
        passed = Exchange(self.request, self.attempt)
        self.attempt = None
        stream.call_at_end(passed.__exit__)
        return passed

    async def close(self, *, is_answered: bool) -> None:
        """Record whether the client has a reply that it will not send the request again for."""
        if self.attempt:
            retries = self.request.services.retries
            await retries.close(self.attempt, "answered" if is_answered else "unanswered")

    async def close_with_error(self, execution: Execution, status: int) -> int:
        """Record that the reply is an error, and return the status to send it with.

        The AI SDK retries 409 and 5xx, and does not say so. Its retry could not be told from
        another user's request, so where a second execution could do harm, it gets 424.
        """
        if not self._is_on_record:
            return status
        if _AI_SDK.search(self.request.headers.get("user-agent", "")):
            try:
                can_run_again = await self.request.services.retries.can_run_again(execution)
            except Unavailable:
                can_run_again = False
            await self.close(is_answered=True)
            return status if can_run_again else 424
        await self.close(is_answered=False)
        return status

    @property
    def _is_on_record(self) -> bool:
        return bool(self.attempt and self.attempt.execution_id)


def _fingerprint(request: AuthedRequest) -> bytes:
    """Hash what a request says, and all that tells who sent it."""
    caller = request.caller
    headers = sorted(each for each in request.headers.items() if _NAMES_A_PERSON.search(each[0]))
    sender = [caller.tenant, caller.key_id, caller.resolve_user(None), headers]
    return hash_request([sender, request.scope["path"], request.document])
