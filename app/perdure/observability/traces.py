"""Sending spans over OTLP. A span is made whole when it ends, so none is held through a wait."""

import asyncio
import logging
import os
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from perdure import __version__
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LoggedEvent
from perdure.core.threads import in_thread
from perdure.core.trace import Trace, span_id
from perdure.db.database import Database
from perdure.engine.store import event_log, executions
from perdure.observability.nesting import FOLLOWED_EVENTS, SpanTree
from perdure.observability.spans import Span

log = logging.getLogger(__name__)

MAX_QUEUED = 2048
MAX_REMEMBERED = 10_000
CLOSE_SECONDS = 3
_SCOPE = InstrumentationScope("perdure", __version__)


@dataclass
class _Followed:
    """What is known of one execution's trace."""

    trace: Trace | None
    tree: SpanTree
    may_nest: bool
    """Whether it has steps or other agents. If not, its spans need none of its earlier events."""


class Traces:
    """An observer that exports a span for each event that ends one."""

    def __init__(self, database: Database, url: str, on_drop: Callable[[str], None]) -> None:
        self._database = database
        self._on_drop = on_drop
        self._processor = BatchSpanProcessor(OTLPSpanExporter(endpoint=url))
        name = os.environ.get("OTEL_SERVICE_NAME") or "perdure"
        self._resource = Resource.create({"service.name": name, "service.version": __version__})
        self._followed: OrderedDict[str, _Followed] = OrderedDict()
        self._unbroken: OrderedDict[str, range] = OrderedDict()
        """By execution, the ids of the latest events that this process saw with no gap."""
        self._queue: asyncio.Queue[tuple[bytes, int]] = asyncio.Queue(MAX_QUEUED)
        """Each event, with the id from which all those before it were queued too."""
        self._task = asyncio.create_task(self._run())

    def observe(self, execution_id: str, events: list[LoggedEvent]) -> None:
        if not events:
            return
        seen = self._unbroken.pop(execution_id, range(0))
        since = seen.start if seen.stop == events[0].id else events[0].id
        for event in events:
            if event.type in FOLLOWED_EVENTS:
                try:
                    self._queue.put_nowait((event.data, since))
                except asyncio.QueueFull:
                    self._on_drop("traces")
                    since = event.id + 1
        self._unbroken[execution_id] = range(since, events[-1].id + 1)
        if len(self._unbroken) > MAX_REMEMBERED:
            self._unbroken.popitem(last=False)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._queue.join()
                await in_thread(self._processor.shutdown)
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            data, since = await self._queue.get()
            try:
                await self._export(codec.loads(data), since)
            except Exception as error:
                log.warning("A span could not be made: %s", type(error).__name__)
            self._queue.task_done()

    async def _export(self, event: Json, since: int) -> None:
        execution_id = event["execution_id"]
        followed = await self._find_followed(execution_id)
        trace = followed.trace
        if not (trace and trace.has_spans):
            return
        if followed.may_nest:
            # A tree that is new here lacks even the events that this process saw earlier.
            until = since if followed.tree.last_event_id else event["id"]
            await self._catch_up(execution_id, followed.tree, until)
        for span in followed.tree.apply(event):
            self._processor.on_end(self._as_readable_span(trace, execution_id, span))

    async def _catch_up(self, execution_id: str, tree: SpanTree, until: int) -> None:
        """Show the tree the events before that id, whose spans other processes have sent."""
        while tree.last_event_id + 1 < until:
            read = partial(self._read_events, execution_id, tree.last_event_id)
            page = await self._database.retry_on_outage(read)
            if not page:
                return
            for event in page:
                if event.id < until and event.type in FOLLOWED_EVENTS:
                    tree.apply(codec.loads(event.data))
            tree.last_event_id = min(page[-1].id, until - 1)

    async def _find_followed(self, execution_id: str) -> _Followed:
        """Find the trace in the stored plan, since any process may end an execution."""
        if execution_id not in self._followed:
            plan = await self._database.retry_on_outage(partial(self._read_plan, execution_id))
            self._followed[execution_id] = _Followed(
                Trace.of(execution_id, plan.get("traceparent"), True),
                SpanTree(execution_id),
                _may_nest(plan),
            )
            if len(self._followed) > MAX_REMEMBERED:
                self._followed.popitem(last=False)
        return self._followed[execution_id]

    async def _read_events(self, execution_id: str, after: int) -> list[LoggedEvent]:
        async with self._database.connection() as connection:
            return await event_log.read(connection, execution_id, after)

    async def _read_plan(self, execution_id: str) -> Json:
        async with self._database.connection() as connection:
            return codec.loads(await executions.read_plan(connection, execution_id))

    def _as_readable_span(self, trace: Trace, execution_id: str, span: Span) -> ReadableSpan:
        parent = trace.parent if span.key == execution_id else span_id(span.parent or execution_id)
        attributes = span.attributes | {
            "perdure.execution.id": execution_id,
            "perdure.step": span.step,
            "error.type": span.error,
        }

        def context(id: str) -> SpanContext:
            flags = TraceFlags(int(trace.flags, 16))
            return SpanContext(int(trace.id, 16), int(id, 16), id == trace.parent, flags)

        return ReadableSpan(
            span.name,
            context(span_id(span.key)),
            context(parent) if parent else None,
            self._resource,
            {name: value for name, value in attributes.items() if value is not None},
            kind=SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if span.error else StatusCode.UNSET),
            start_time=int(span.start.timestamp() * 1e9),
            end_time=int(span.end.timestamp() * 1e9),
            instrumentation_scope=_SCOPE,
        )


def _may_nest(plan: Json) -> bool:
    request = plan["request"]
    return any([plan.get("agents"), plan.get("workflow"), request.get("flow"), request.get("dag")])
