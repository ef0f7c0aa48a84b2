"""Putting logged model requests together again, without what their actions mark."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydantic import Field, field_validator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Tool, ToolCall
from perdure.core.paging import build_page
from perdure.core.records import Record
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.engine.store import executions, recordings, request_log, steps
from perdure.engine.store.request_log import RequestEntry
from perdure.features.executions.service import require_found
from perdure.integrations.providers.wire import parse_arguments
from perdure.runtime.plan import Plan
from perdure.runtime.recording.redaction import PromptRedactor


class LoggedCall(Record):
    id: str
    name: str
    arguments: str = Field(description="A JSON object, which is empty if the model's was broken.")

    @field_validator("arguments")
    @classmethod
    def _encode_as_sent(cls, written: str) -> str:
        return codec.dumps(parse_arguments(ToolCall(id="", name="", arguments=written)))


class LoggedMedia(Record):
    name: str
    media_type: str
    bytes: int


class LoggedMessage(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: list[LoggedCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    media: list[LoggedMedia] = Field(default_factory=list)
    has_reasoning: bool = Field(False, description="Its provider's reasoning went back with it.")


class LoggedRequest(Record):
    """One request, as it was fitted to its model, in one form for every provider."""

    number: int = Field(description="From 1, within its execution.")
    step: str
    attempt: int
    alias: str
    model: str | None
    messages: list[LoggedMessage]
    tools: list[Tool]
    options: dict[str, Json]
    output_schema: dict[str, Json] | None = Field(description="For the provider's schema mode.")


@dataclass(frozen=True)
class RequestService:
    """An execution's model requests."""

    database: Database

    async def read_page(
        self, tenant: str, id: str, step: str | None, after: int, limit: int
    ) -> dict[str, Json]:
        async with recordings.read_consistently(self.database) as connection:
            require_found(await executions.find(connection, tenant, id), id)
            numbers = await request_log.list_numbers(connection, id, step, after, limit + 1)
            entries = await request_log.read_with_sources(connection, id, numbers)
            plan = Plan.decode(await executions.read_plan(connection, id))
            calls = await steps.read_action_records(connection, id)
        found = _assemble(entries, numbers, PromptRedactor(plan, calls))
        return await in_thread(partial(build_page, found, limit))


def _assemble(
    entries: dict[int, RequestEntry], numbers: Sequence[int], redactor: PromptRedactor
) -> Iterator[tuple[int, LoggedRequest]]:
    for number in numbers:
        entry = entries[number]
        messages = redactor.redact(request_log.join_messages(entries, number))
        request = LoggedRequest.model_validate(
            {
                **entry,
                "number": number,
                "messages": messages,
                "tools": entries[entry["tools_from"]]["tools"],
                "output_schema": entry["schema"],
            }
        )
        yield number, request
