"""`--debug`. It wraps the models and observes the bus, so a process without it runs none of it."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from perdure.cli.masking import Mask
from perdure.cli.narration import describe_event
from perdure.cli.terminal import ProgressPrinter, preview
from perdure.core import codec
from perdure.core.errors import Unavailable
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.messages import Message
from perdure.core.redaction import HIDDEN
from perdure.db.database import Database
from perdure.engine.store import steps
from perdure.observability.logs import current_execution
from perdure.runtime.models.model import Model, ModelRequest, OnDelta, Reply, RequestReport
from perdure.services import Services

CATCH_UP_SECONDS = 2
_SECRET_NAME = re.compile(r"key|secret|password|authorization|credential|token(?!s)", re.I)
_ENVELOPE = ("id", "type", "execution_id", "at")


def attach_debug(services: Services, *, in_detail: bool) -> None:
    """Print prompts and events from now on. Call it before any worker is made."""
    printer = _Printer(ProgressPrinter(), services.database, in_detail)
    models = services.catalog.models.by_alias
    for alias, model in models.items():
        models[alias] = cast(Model, _PrintingModel(model, printer.print_request))

    def print_events(execution_id: str, events: list[LoggedEvent]) -> None:
        with suppress(OSError):  # the terminal may have closed
            for event in events:
                printer.print_event(codec.loads(event.data))

    services.bus.on_publish.append(print_events)


@dataclass(frozen=True)
class _PrintingModel:
    model: Model
    show: Callable[[str, ModelRequest], Awaitable[None]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        with suppress(OSError, Unavailable):
            await self.show(self.model.alias, request)
        return await self.model.complete(request, on_delta, report)


class _Printer:
    def __init__(self, progress: ProgressPrinter, database: Database, in_detail: bool) -> None:
        self.progress = progress
        self.database = database
        self.in_detail = in_detail
        self._started = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(0))

    async def print_request(self, alias: str, request: ModelRequest) -> None:
        id = current_execution.get() or ""
        # Events print once committed, so a prompt would overtake the rejection that led to it.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._started[id].acquire(), CATCH_UP_SECONDS)
        async with self.database.connection() as connection:
            mask = Mask(await steps.read_action_records(connection, id), request.messages)
        for message in request.messages:
            self.progress.write_line(
                f"{_format_tag(id)} to {alias}, {message.role}", _format_contents(message, mask)
            )
        if self.in_detail:
            rest = {
                "tools": [tool.model_dump() for tool in request.tools],
                "options": _without_secrets(dict(request.options)),
                "schema": request.schema,
                "max_output_tokens": request.max_output_tokens,
            }
            self.progress.write_line(
                f"{_format_tag(id)} to {alias}, request", json.dumps(rest, ensure_ascii=False)
            )

    def print_event(self, event: dict[str, Any]) -> None:
        kind = event["type"]
        tag = _format_tag(event["execution_id"])
        if kind == "model.started":
            self._started[event["execution_id"]].release()
        elif kind == "text.delta":
            self.progress.write(f"{tag} {event['step']} reply", event["delta"])
        elif kind == "reasoning.delta":
            self.progress.write(f"{tag} {event['step']} reasoning", event["delta"])
        elif kind in LAST_EVENTS:
            self._started.pop(event["execution_id"], None)
            error = event["execution"]["error"]
            status = event["execution"]["status"]
            self.progress.write_line(
                f"{tag} {status}", error["message"] if error else event["execution_id"]
            )
        elif description := describe_event(event):
            self.progress.write_line(f"{tag} {description[0]}", description[1])
        if self.in_detail and not kind.endswith(".delta") and kind != "field.done":
            fields = {name: value for name, value in event.items() if name not in _ENVELOPE}
            self.progress.write_line(f"{tag} {kind}", preview(fields, 2000))


def _format_tag(execution_id: str) -> str:
    return f"[{execution_id[-6:]}]"


def _format_contents(message: Message, mask: Mask) -> str:
    media = [f"<{each.media_type} {each.name}>" for each in message.media]
    calls = [f"{call.name} {mask.apply(call.arguments, call.id)}" for call in message.calls]
    return "\n".join(filter(None, [mask.apply(message.text, message.call_id), *media, *calls]))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            k: HIDDEN if _SECRET_NAME.search(k) else _without_secrets(v) for k, v in value.items()
        }
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value
