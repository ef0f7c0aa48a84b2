"""Notices to other processes, which are sent after the commit that they tell of.

Postgres commits the transactions that send a NOTIFY one at a time, each with its wait for the disk.
So none that stores an execution sends one. The bus sends a process's notices together, and one that
is lost with its process costs only a delay, since every listener also polls.
"""

from typing import NamedTuple


class Notice(NamedTuple):
    """A message on a channel of Postgres. Equal ones that are sent together arrive once."""

    channel: str
    payload: str = ""


_pending: dict[object, list[Notice]] = {}


def notify_after_commit(connection: object, notice: Notice) -> None:
    """Send a notice when that borrowed connection is given back, unless it is rolled back."""
    _pending.setdefault(connection, []).append(notice)


def take_notices(connection: object) -> list[Notice]:
    return _pending.pop(connection, [])
