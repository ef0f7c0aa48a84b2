"""The scripted replies that stand in for every model."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message, ToolCall
from perdure.core.records import Usage
from perdure.runtime.durable.journal import JournalEntry
from perdure.runtime.models import model
from perdure.runtime.models.model import Model, ModelFault, OnDelta, Permit, Reply, RequestReport
from perdure.runtime.models.tokens import estimate_messages, estimate_request
from perdure.testing.errors import HarnessError, fail_test

_NUMBER = "scripted_reply"
"""The key under which a reply's message carries its number into the journal."""


@dataclass(frozen=True)
class ModelRequest:
    """What a model was asked."""

    model: str
    """Its alias."""
    messages: Sequence[Message]
    tools: Sequence[str]
    """The names of those that it was offered."""
    schema: dict[str, Json] | None
    """The JSON Schema of the answer, if it is to be JSON."""

    @property
    def text(self) -> str:
        """The text of all its messages."""
        return "\n".join(message.text for message in self.messages)


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: Mapping[str, Any]


def call(name: str, /, **arguments: Any) -> ScriptedCall:
    """Make a reply that calls a tool. A list of these makes several calls in one turn."""
    return ScriptedCall(name, arguments)


@dataclass
class Script:
    """The replies that are still to be given, and the requests so far."""

    replies: deque[object] = field(default_factory=deque)
    function: Callable[[ModelRequest], object] | None = None
    requests: list[ModelRequest] = field(default_factory=list)
    _given: dict[int, tuple[ModelRequest, object]] = field(default_factory=dict)
    _lost: list[tuple[ModelRequest, object]] = field(default_factory=list)

    def copy(self) -> "Script":
        return Script(deque(self.replies), self.function)

    def take_reply(self, request: ModelRequest) -> tuple[int, object]:
        """Return the reply to a request, with its number."""
        self.requests.append(request)
        number = len(self.requests)
        reply = self._choose_reply(request)
        self._given[number] = request, reply
        return number, reply

    def forget_given(self) -> None:
        """Note that every reply so far has been committed."""
        self._given.clear()

    def restore_lost(self, committed: Collection[JournalEntry]) -> None:
        """Keep the replies that a crash lost, to give them when their requests come again."""
        messages = [each.value.get("message") for each in committed if isinstance(each.value, dict)]
        marks = [each.get("opaque") for each in messages if isinstance(each, dict)]
        kept = {mark.get(_NUMBER) for mark in marks if isinstance(mark, dict)}
        self._lost += [
            (request, reply)
            for number, (request, reply) in self._given.items()
            if number not in kept and not isinstance(reply, ModelFault)
        ]
        self.forget_given()

    def _choose_reply(self, request: ModelRequest) -> object:
        for index, (earlier, _) in enumerate(self._lost):
            if (earlier.model, earlier.text) == (request.model, request.text):
                return self._lost.pop(index)[1]
        if self.replies:
            return self.replies.popleft()
        if self.function is None:
            message = (
                f"The model {request.model!r} was asked, and the script has no reply left. Add one "
                f"with harness.script. The request ends with: {request.messages[-1].text[-500:]}"
            )
            fail_test(HarnessError(message))
        try:
            return self.function(request)
        except ModelFault as fault:
            return fault
        except BaseException as error:
            fail_test(error)


class ScriptedModel:
    """A configured model, with its window, price and retries, whose replies come from a script."""

    def __init__(self, configured: Model, script: Script) -> None:
        self.alias = configured.alias
        self.provider = configured.provider
        self.max_attempts = configured.max_attempts
        self.retry_for = configured.retry_for
        self.context_tokens = configured.context_tokens
        self.caches_prompts = configured.caches_prompts
        self.overflow_limit: int | None = None
        self._configured = configured
        self._script = script

    def note_overflow(self, limit: int) -> None:
        self.overflow_limit = limit

    def wanted_output_tokens(self, request: model.ModelRequest) -> int:
        return self._configured.wanted_output_tokens(request)

    def cost(self, usage: Usage) -> float | None:
        return self._configured.cost(usage)

    async def acquire_permit(self, request: model.ModelRequest) -> Permit:
        return lambda usage: None

    async def admit_retry(self) -> bool:
        return True

    async def open_report(self, keep_key: str | None) -> RequestReport:
        return RequestReport(model=self.alias)

    async def complete(
        self, request: model.ModelRequest, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        tools = [tool.name for tool in request.tools]
        shown = ModelRequest(self.alias, list(request.messages), tools, request.schema)
        number, scripted = self._script.take_reply(shown)
        if isinstance(scripted, ModelFault):
            raise scripted
        message = _build_message(scripted, request)
        message.opaque = {_NUMBER: number}
        report.billable = True
        report.finish_reason = "tool_calls" if message.calls else "stop"
        report.usage = Usage(
            input_tokens=estimate_request(request), output_tokens=estimate_messages([message])
        )
        if message.text:
            await on_delta(message.text, "")
        return Reply(message=message)


def _build_message(scripted: object, request: model.ModelRequest) -> Message:
    parts = scripted if isinstance(scripted, list | tuple) else [scripted]
    if not any(isinstance(part, ScriptedCall) for part in parts):
        return Message(role="assistant", text=_format_answer(scripted, request.schema))
    if not all(isinstance(part, ScriptedCall | str) for part in parts):
        fail_test(HarnessError(f"A reply that calls tools holds only calls and text: {parts!r}"))
    calls = [
        ToolCall(
            id=f"call_{len(request.messages)}_{index}",
            name=part.name,
            arguments=codec.dumps(part.arguments),
        )
        for index, part in enumerate(parts)
        if isinstance(part, ScriptedCall)
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    return Message(role="assistant", text=text, calls=tuple(calls))


def _format_answer(answer: object, schema: dict[str, Json] | None) -> str:
    """Return text as it is, and data as JSON. A bare value goes in the object that holds it."""
    if answer is None:
        fail_test(HarnessError("A scripted reply is None. Give text, data or call(...)."))
    try:
        data = codec.loads(codec.encode(answer))
    except (TypeError, ValueError) as error:
        fail_test(HarnessError(f"The scripted reply {answer!r} is not text or JSON: {error}"))
    if schema and schema.get("properties", {}).keys() == {"value"}:
        is_object = isinstance(data, dict) and "value" in data
        if not (is_object or (isinstance(data, str) and data.startswith("{"))):
            data = {"value": data}
    return codec.as_text(data)
