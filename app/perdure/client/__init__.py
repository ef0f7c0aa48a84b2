"""The Python client. It imports nothing of the server.

Start at `client.py`, then `runs.py`. The logic is written once, for asyncio; `blocking.py` runs it
on a thread of its own for programs that have no event loop.
"""

from perdure.client.answer import Update
from perdure.client.blocking import Client, Request, Run
from perdure.client.client import AsyncClient, AsyncRequest
from perdure.client.errors import (
    ActionFailed,
    ClientError,
    ExecutionCancelled,
    ExecutionFailed,
    Refused,
    TimedOut,
    Unreachable,
)
from perdure.client.records import Event, Execution, InboxItem, Key, Session, Turn, User, Workflow
from perdure.client.runs import AsyncRun

__all__ = [
    "ActionFailed",
    "AsyncClient",
    "AsyncRequest",
    "AsyncRun",
    "Client",
    "ClientError",
    "Event",
    "Execution",
    "ExecutionCancelled",
    "ExecutionFailed",
    "InboxItem",
    "Key",
    "Refused",
    "Request",
    "Run",
    "Session",
    "TimedOut",
    "Turn",
    "Unreachable",
    "Update",
    "User",
    "Workflow",
]
