"""What the routes of OpenAI's two protocols share: errors, waiting, and following the answer."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputTruncated, PerdureError
from perdure.core.events import LoggedEvent
from perdure.core.records import Execution
from perdure.features.conversations.service import TurnRequest
from perdure.http import problems
from perdure.http.protocols.agents import explain_no_answer, format_answer, read_traits, show
from perdure.http.protocols.answer_text import AnswerText, Break, follow_text
from perdure.http.protocols.starting import Exchange
from perdure.http.routing import AuthedRequest, AuthedRoute, reply
from perdure.http.streaming import EncodeError, Stream

WAIT_SECONDS = 540
"""OpenAI's clients give up after 600. Node does after 300, and its retry then goes on waiting."""
_STATUSES = {"failed": 502, "cancelled": 409, "waiting": 409}


class OpenAiRoute(AuthedRoute):
    """A route whose problems also have the member `error`, where OpenAI's clients look."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def translated(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as invalid:
                refusal: PerdureError = problems.as_invalid(invalid)
            except PerdureError as raised:
                refusal = raised
            if refusal.code in ("unknown_agent", "retired_agent"):
                return _build_problem(404, "model_not_found", refusal.message)
            response = _build_problem(problems.get_status(refusal), refusal.code, refusal.message)
            response.headers.update(problems.get_headers(refusal))
            return response

        return translated


class Ending(NamedTuple):
    """An execution as its caller may see it, with its answer if it has one."""

    execution: Execution
    answer: str | None
    is_cut: bool = False


Part = str | Break | Ending


@dataclass(frozen=True)
class Answering:
    """One execution's answer, on its way to one caller."""

    request: AuthedRequest
    execution: Execution
    is_live: bool
    """Its text is the answer as it is written, unless it is followed by a call."""
    has_calls: bool

    @classmethod
    async def prepare(
        cls, request: AuthedRequest, execution: Execution, is_held: bool
    ) -> "Answering":
        """An answer `is_held` if its request has a check that may reject it."""
        traits = await read_traits(request, execution)
        is_live = traits.is_live and not is_held
        return cls(request, execution, is_live, traits.has_calls)

    @classmethod
    async def for_turn(
        cls, request: AuthedRequest, execution: Execution, turn: TurnRequest
    ) -> "Answering":
        must_call = bool(turn.caller_turn and turn.caller_turn.must_call)
        return await cls.prepare(request, execution, bool(turn.request.output) or must_call)

    def read_ending(self, execution: Execution) -> Ending:
        execution = show(self.request, execution)
        if execution.status == "completed":
            return Ending(execution, format_answer(execution))
        is_cut = execution.error and execution.error.code == OutputTruncated.code
        if is_cut and self.is_live and not self.has_calls:
            return Ending(execution, execution.text or "", is_cut=True)
        return Ending(execution, None)

    async def wait(self, exchange: Exchange, build: Callable[[Ending], Json]) -> Response:
        """Reply with the whole answer, or with why there is none."""
        ending = self.read_ending(await exchange.wait(self.execution, WAIT_SECONDS))
        execution = ending.execution
        if ending.answer is None:
            status = _STATUSES.get(execution.status, 504)
            status = await exchange.close_with_error(execution, status)
            response = _build_problem(status, *explain_no_answer(execution))
            response.headers["x-should-retry"] = "false"
        else:
            await exchange.close(is_answered=True)
            response = reply(build(ending))
        response.headers["location"] = f"/v1/executions/{execution.id}"
        return response

    def stream(
        self,
        exchange: Exchange,
        encode: Callable[[AsyncIterator[Part]], AsyncGenerator[bytes]],
        encode_error: EncodeError,
        *,
        is_resumable: bool = False,
    ) -> Response:
        """Reply with a stream of the answer's parts. A resumable one is the same every time."""
        with Stream(self.request.services, self.execution.id) as stream:
            exchange = exchange.pass_to(stream)
            parts = self._follow(stream.replay(), exchange, is_resumable)

            async def encode_parts() -> AsyncGenerator[bytes]:
                async with aclosing(parts), aclosing(encode(parts)) as frames:
                    async for frame in frames:
                        yield frame

            on_leave = partial(exchange.close, is_answered=False)
            return stream.send(self.execution, encode_parts(), encode_error, on_leave)

    async def _follow(
        self, batches: AsyncIterator[list[LoggedEvent]], exchange: Exchange, is_resumable: bool
    ) -> AsyncGenerator[Part]:
        text = AnswerText(is_live=self.is_live, holds_start=self.has_calls and not is_resumable)
        async with aclosing(follow_text(batches, text, by_event=is_resumable)) as parts:
            async for part in parts:
                if not isinstance(part, Execution):
                    yield part
                    continue
                ending = self.read_ending(part)
                rest = [] if ending.answer is None else list(text.finish(ending.answer))
                is_answered = ending.answer is not None and Break.WITHDRAWN not in rest
                await exchange.close(is_answered=is_answered)
                for piece in rest:
                    yield piece
                yield ending


def explain_withdrawal(execution: Execution) -> tuple[str, str]:
    message = f"The text so far was withdrawn. The execution {execution.id} has the answer."
    return "answer_withdrawn", message


def build_error(code: str, message: str, status: int = 500) -> dict[str, Json]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": code, "param": None}}


def _build_problem(status: int, code: str, message: str) -> Response:
    plain = problems.build_problem(status, code, message)
    del plain.headers["content-length"]
    body = codec.loads(bytes(plain.body)) | build_error(code, message, status)
    return Response(codec.encode(body), status, plain.headers)
