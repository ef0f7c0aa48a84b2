"""Logs as one JSON object to a line."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from perdure.core import codec
from perdure.core.events import LAST_EVENTS, LoggedEvent

log = logging.getLogger(__name__)

current_execution: ContextVar[str | None] = ContextVar("current_execution", default=None)
"""Lines that are logged on its behalf carry its id, whoever logs them."""

_STATUS_EVENTS = frozenset({"execution.started", "execution.waiting", "execution.resumed"})


class JsonFormatter(logging.Formatter):
    """A formatter that writes each record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat().replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "execution_id": current_execution.get(),
            "exception": record.exc_info and self.formatException(record.exc_info),
            **getattr(record, "perdure", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def use_json() -> None:
    logging.captureWarnings(True)
    for handler in logging.getLogger().handlers:
        handler.setFormatter(JsonFormatter())


def log_status_changes(execution_id: str, events: list[LoggedEvent]) -> None:
    """Log each change of status.

    An error's message may quote a prompt, so only its code is logged.
    """
    for _, kind, data in events:
        if kind in _STATUS_EVENTS:
            log.info(kind, extra={"perdure": {"execution_id": execution_id}})
        elif kind in LAST_EVENTS:
            execution = codec.loads(data)["execution"]
            fields = {name: execution[name] for name in ("agent", "flow", "usage")}
            fields["error"] = execution["error"] and execution["error"]["code"]
            log.info(kind, extra={"perdure": fields | {"execution_id": execution_id}})
