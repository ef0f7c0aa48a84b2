"""Sending spans over OTLP. A span is made whole when it ends, so none is held through a wait."""

import asyncio
import logging
import os
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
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
from perdure.engine.store import executions
from perdure.observability.spans import ENDING_EVENTS, build_span

log = logging.getLogger(__name__)

MAX_QUEUED = 2048
MAX_REMEMBERED = 10_000
CLOSE_SECONDS = 3
_SCOPE = InstrumentationScope("perdure", __version__)


class Traces:
    """An observer that exports a span for each event that ends one."""

    def __init__(self, database: Database, url: str, on_drop: Callable[[str], None]) -> None:
        self._database = database
        self._on_drop = on_drop
        self._processor = BatchSpanProcessor(OTLPSpanExporter(endpoint=url))
        name = os.environ.get("OTEL_SERVICE_NAME") or "perdure"
        self._resource = Resource.create({"service.name": name, "service.version": __version__})
        self._traces: OrderedDict[str, Trace | None] = OrderedDict()
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(MAX_QUEUED)
        self._task = asyncio.create_task(self._run())

    def observe(self, execution_id: str, events: list[LoggedEvent]) -> None:
        for event in events:
            if event.type in ENDING_EVENTS:
                try:
                    self._queue.put_nowait(event.data)
                except asyncio.QueueFull:
                    self._on_drop("traces")

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._queue.join()
                await in_thread(self._processor.shutdown)
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            event = codec.loads(await self._queue.get())
            try:
                trace = await self._find_trace(event["execution_id"])
                if trace and trace.has_spans:
                    self._processor.on_end(self._as_readable_span(trace, event))
            except Exception as error:
                log.warning("A span could not be made: %s", type(error).__name__)
            self._queue.task_done()

    async def _find_trace(self, execution_id: str) -> Trace | None:
        """Find the trace in the stored plan, since any process may end an execution."""
        if execution_id not in self._traces:
            plan = await self._database.retry_on_outage(partial(self._read_plan, execution_id))
            self._traces[execution_id] = Trace.of(execution_id, plan.get("traceparent"), True)
            if len(self._traces) > MAX_REMEMBERED:
                self._traces.popitem(last=False)
        return self._traces[execution_id]

    async def _read_plan(self, execution_id: str) -> Json:
        async with self._database.connection() as connection:
            return codec.loads(await executions.read_plan(connection, execution_id))

    def _as_readable_span(self, trace: Trace, event: Json) -> ReadableSpan:
        span = build_span(event)
        execution_id = event["execution_id"]
        parent = trace.parent if span.key == execution_id else span_id(execution_id)
        attributes = span.attributes | {
            "perdure.execution.id": execution_id,
            "perdure.step": event["step"],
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
