"""Prometheus metrics: counts of this process's events, and gauges read at each scrape."""

import asyncio
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import Unavailable
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import InboxKind
from perdure.db.database import Database
from perdure.engine.store import backlog
from perdure.engine.store.backlog import BacklogGroup

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_LABEL_VALUES = 100
OTHER = "(other)"
GAUGE_SECONDS = 3
_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 86_400)
_EMPTY = BacklogGroup(0, None)


class BoundedLabel:
    """A label whose values tenants choose. Those past the first so many share one."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < MAX_LABEL_VALUES:
            self._seen.add(value)
        return value if value in self._seen else OTHER


class Metrics:
    """A process's Prometheus registry, which observes its events."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = CollectorRegistry()
        self._agent = BoundedLabel()
        self._action = BoundedLabel()
        ProcessCollector(registry=self._registry)
        count = self._make_counter
        time = self._make_histogram
        self._started = count("executions_started", "Executions taken up for the first time.")
        self._ended = count("executions_ended", "Executions that ended.", "agent", "status")
        self._execution_seconds = time("executions_duration", "From creation to the end.", "agent")
        self._requests = count("model_requests", "Attempts at a reply.", "model", "status")
        self._model_seconds = time("model_duration", "Of one attempt.", "model")
        self._first_token_seconds = time(
            "model_first_token", "Until a reply's first event.", "model"
        )
        self._tokens = count("model_tokens", "Tokens spent.", "model", "type")
        self._cost = count("model_cost_usd", "Where the price is known.", "model")
        self._calls = count("action_calls", "Outcomes of action calls.", "action", "status")
        self._rejected = count("outputs_rejected", "Answers that broke their declared output.")
        self._dropped = count("events_dropped", "Lost to a slow observer.", "observer")

    def observe(self, execution_id: str, events: list[LoggedEvent]) -> None:
        for _, kind, data in events:
            if kind == "model.finished":
                self._on_reply(codec.loads(data))
            elif kind == "action.finished":
                record = codec.loads(data)["record"]
                # With no effect it was never found, and its name is whatever a model wrote.
                action = self._action(record["action"]) if record["effect"] else OTHER
                self._calls.labels(action, record["status"]).inc()
            elif kind == "execution.started":
                self._started.inc()
            elif kind == "output.rejected":
                self._rejected.inc()
            elif kind in LAST_EVENTS:
                self._on_end(codec.loads(data)["execution"])

    def count_dropped(self, observer: str) -> None:
        self._dropped.labels(observer).inc()

    async def render(self) -> bytes:
        """Render the metrics as text. The counters come even when the database does not answer."""
        try:
            async with asyncio.timeout(GAUGE_SECONDS), self._database.connection() as connection:
                executions = await backlog.count_open_executions(connection)
                items = await backlog.count_pending_items(connection)
                gauges = _Gauges(
                    (executions, items, await backlog.count_awaiting_worker(connection))
                )
        except (Unavailable, TimeoutError):
            gauges = _Gauges(None)
        return generate_latest(self._registry) + generate_latest(gauges)

    def _on_reply(self, event: Json) -> None:
        model = event["alias"]
        usage = event["usage"]
        self._requests.labels(model, "error" if event["error"] else "success").inc()
        if event["seconds"] is not None:
            self._model_seconds.labels(model).observe(event["seconds"])
        if event["first_event_seconds"] is not None:
            self._first_token_seconds.labels(model).observe(event["first_event_seconds"])
        for kind in ("input", "output", "cached", "reasoning"):
            if tokens := usage[f"{kind}_tokens"]:
                self._tokens.labels(model, kind).inc(tokens)
        if usage["cost_usd"]:
            self._cost.labels(model).inc(usage["cost_usd"])

    def _on_end(self, execution: Json) -> None:
        agent = self._agent(
            execution["agent"] or execution["flow"] or execution.get("workflow") or ""
        )
        began = datetime.fromisoformat(execution["created_at"])
        ended = datetime.fromisoformat(execution["ended_at"])
        self._ended.labels(agent, execution["status"]).inc()
        self._execution_seconds.labels(agent).observe((ended - began).total_seconds())

    def _make_counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"perdure_{name}", about, labels, registry=self._registry)

    def _make_histogram(self, name: str, about: str, *labels: str) -> Histogram:
        name = f"perdure_{name}_seconds"
        return Histogram(name, about, labels, registry=self._registry, buckets=_BUCKETS)


class _Gauges:
    def __init__(
        self, backlogs: tuple[dict[str, BacklogGroup], dict[str, BacklogGroup], int] | None
    ) -> None:
        self._backlogs = backlogs

    def collect(self) -> Iterator[GaugeMetricFamily]:
        is_up = self._backlogs is not None
        yield GaugeMetricFamily("perdure_database_up", "It answered this scrape.", int(is_up))
        if self._backlogs is None:
            return
        executions, items, depth = self._backlogs
        yield GaugeMetricFamily("perdure_queue_depth", "Executions that lack only a worker.", depth)
        age = _measure_age(executions.get("queued", _EMPTY))
        yield GaugeMetricFamily("perdure_queue_age_seconds", "Of the oldest queued execution.", age)
        statuses = {s: executions.get(s, _EMPTY).size for s in ("queued", "running", "waiting")}
        yield _build_family(
            "executions_open", "Executions that have not ended.", "status", statuses
        )
        kinds = {kind: items.get(kind, _EMPTY) for kind in get_args(InboxKind)}
        sizes = {kind: group.size for kind, group in kinds.items()}
        ages = {kind: _measure_age(group) for kind, group in kinds.items()}
        yield _build_family("inbox_pending", "Items that await an answer.", "kind", sizes)
        yield _build_family("inbox_age_seconds", "Of the oldest pending item.", "kind", ages)


def _build_family(
    name: str, about: str, label: str, values: Mapping[str, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"perdure_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _measure_age(group: BacklogGroup) -> float:
    return max(0, (clock.now() - group.since).total_seconds()) if group.since else 0
