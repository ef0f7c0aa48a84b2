"""An execution's events as they are stored: encoded once, numbered, a batch to a row."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from perdure.core import codec
from perdure.core.events import Event, LoggedEvent
from perdure.db.database import Connection

PAGE_ROWS = 64
PAGE_BYTES = 256 << 10


def encode_numbered(execution_id: str, last_id: int, events: Sequence[Event]) -> list[LoggedEvent]:
    """Number the events on from `last_id`, and encode them."""
    logged = []
    for id, event in enumerate(events, last_id + 1):
        vars(event).update(id=id, execution_id=execution_id)
        logged.append(LoggedEvent(id, event.type, codec.encode(event)))
    return logged


def as_batch(events: Sequence[LoggedEvent]) -> str:
    return b"\n".join([event.data for event in events]).decode()


async def append(connection: Connection, execution_id: str, events: Sequence[LoggedEvent]) -> None:
    """Store events. The caller holds the row lock, and has numbered them from the row's last id."""
    await connection.execute(
        """WITH moved AS (UPDATE executions SET last_event_id = $2 WHERE id = $1 RETURNING tenant)
           INSERT INTO events (execution_id, last_id, tenant, batch)
           SELECT $1, $2, tenant, $3 FROM moved""",
        execution_id,
        events[-1].id,
        as_batch(events),
    )


async def read(connection: Connection, execution_id: str, after: int) -> list[LoggedEvent]:
    """Read the next page of events, which is empty at the end."""
    [page] = await read_pages(connection, {execution_id: after})
    return page


async def read_pages(connection: Connection, after: Mapping[str, int]) -> list[list[LoggedEvent]]:
    """Read the next page of each execution, after the event that is given with its id."""
    rows = await connection.fetch(
        f"""SELECT last_id, batch, id FROM unnest($1::text[], $2::int[]) AS wanted (id, after),
            LATERAL (
                SELECT last_id, batch, sum(octet_length(batch)) OVER (
                    ORDER BY last_id ROWS UNBOUNDED PRECEDING) - octet_length(batch) AS before
                FROM events WHERE execution_id = wanted.id AND last_id > wanted.after
                ORDER BY last_id LIMIT {PAGE_ROWS}) AS page
            WHERE before < {PAGE_BYTES} ORDER BY last_id""",
        list(after),
        list(after.values()),
    )
    pages: dict[str, list[LoggedEvent]] = {id: [] for id in after}
    for row in rows:
        pages[row["id"]] += _decode([row], after[row["id"]])
    return list(pages.values())


async def read_small(
    connection: Connection, execution_id: str, after: int, most_bytes: int
) -> list[LoggedEvent] | int:
    """Read the next events, within that size, or return the next batch's size if it is larger."""
    rows = await connection.fetch(
        f"""SELECT last_id, CASE WHEN size <= $3 THEN batch END, size FROM (
                SELECT last_id, batch, octet_length(batch) AS size,
                    sum(octet_length(batch)) OVER (
                        ORDER BY last_id ROWS UNBOUNDED PRECEDING) AS total
                FROM events WHERE execution_id = $1 AND last_id > $2
                ORDER BY last_id LIMIT {PAGE_ROWS}) AS page
            WHERE total <= $3 OR total = size ORDER BY last_id""",
        execution_id,
        after,
        most_bytes,
    )
    if rows and rows[0][1] is None:
        return int(rows[0]["size"])
    return _decode(rows, after)


async def read_batch(connection: Connection, execution_id: str, after: int) -> list[LoggedEvent]:
    """Read the rest of the next batch, whatever its size."""
    sql = """SELECT last_id, batch FROM events WHERE execution_id = $1 AND last_id > $2
             ORDER BY last_id LIMIT 1"""
    return _decode(await connection.fetch(sql, execution_id, after), after)


def _decode(rows: Sequence[Any], after: int) -> list[LoggedEvent]:
    events = []
    for row in rows:
        lines = row[1].encode().split(b"\n")
        for id, line in enumerate(lines, row[0] - len(lines) + 1):
            if id > after:
                start = line.index(b'"type":"') + 8
                events.append(LoggedEvent(id, line[start : line.index(b'"', start)].decode(), line))
    return events


def is_full(page: Sequence[LoggedEvent]) -> bool:
    """Tell whether a page is full. If not, it reached the end of the log."""
    return len(page) >= PAGE_ROWS or sum(len(event.data) + 1 for event in page) >= PAGE_BYTES


async def find(connection: Connection, execution_id: str, id: int) -> bytes | None:
    """Return one encoded event."""
    row = await connection.fetchrow(
        """SELECT last_id, batch FROM events WHERE execution_id = $1 AND last_id >= $2
           ORDER BY last_id LIMIT 1""",
        execution_id,
        id,
    )
    return row["batch"].encode().split(b"\n")[id - row["last_id"] - 1] if row else None


async def read_all(connection: Connection, execution_id: str) -> AsyncIterator[LoggedEvent]:
    after = 0
    while page := await read(connection, execution_id, after):
        for event in page:
            yield event
        after = page[-1].id


async def read_last_ids(connection: Connection, execution_ids: Sequence[str]) -> dict[str, int]:
    """Return each execution's last event id."""
    rows = await connection.fetch(
        "SELECT id, last_event_id FROM executions WHERE id = ANY($1::text[])", execution_ids
    )
    return {row["id"]: row["last_event_id"] for row in rows}
