"""A plugin whose hooks behave well and badly."""

import logging
import threading

from perdure.plugins import CallContext, Plugin

plugin = Plugin()
log = logging.getLogger("watcher")


@plugin.on_event("inbox.*", "execution.completed")
async def note(event):
    log.warning("saw %s", event["type"])


@plugin.on_event("*")
async def hang(event):
    threading.Event().wait()


@plugin.on_event("execution.completed")
def fail(event):
    raise SystemExit(event["execution"]["text"])


@plugin.action(effect="read")
def whereabouts(context: CallContext) -> str | None:
    log.warning("acting")
    return context.traceparent
