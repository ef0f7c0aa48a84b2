"""Taking executions into the search index and the usage totals.

An execution's own commits write neither. A worker takes it in a little later, under its row lock,
once it has ended or waits. Until then, a search or a report works out the same for itself.
"""

from collections.abc import AsyncIterator, Sequence
from functools import partial

from perdure.core.records import Usage
from perdure.core.threads import in_thread
from perdure.db.database import Connection
from perdure.engine.store import executions
from perdure.features.history import store, usage_store
from perdure.features.history.store import IndexRow
from perdure.features.history.tally import Tally, count_usage
from perdure.features.history.usage_store import UsageRow
from perdure.features.history.words import collect_words

AT_ONCE = 100


async def index(connection: Connection, ids: Sequence[str]) -> None:
    """Take in executions that are locked, and that no worker is running."""
    rows = await store.read_sources(connection, ids)
    words = await _collect_words(connection, rows)
    tallies = await _add_usage(connection, rows)
    entries = [
        IndexRow(row["id"], row["tenant"], row["last_event_id"], tally, words[row["id"]])
        for row, tally in zip(rows, tallies, strict=True)
    ]
    await store.save(connection, entries)


async def keep_usage(connection: Connection, ids: Sequence[str]) -> None:
    """Add to the totals what they lack of locked executions that are about to be deleted."""
    await _add_usage(connection, await store.read_sources(connection, ids))


async def leave_out_usage(connection: Connection, tenant: str, id: str, usage: Usage) -> None:
    """Keep out of the totals what a new execution brings along, since another one spent it."""
    tally = Tally(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=usage.cost_usd or 0,
    )
    await store.insert(connection, IndexRow(id, tenant, 0, tally.model_dump_json(), ""))


async def find_matching(connection: Connection, ids: Sequence[str], query: str) -> list[str]:
    """Return those of the executions that are not indexed and whose words hold the query."""
    found = []
    async for rows in _read_in_batches(connection, ids):
        words = await _collect_words(connection, rows)
        found += [id for id in words if query in words[id]]
    return found


async def count_pending_usage(connection: Connection, ids: Sequence[str]) -> list[UsageRow]:
    """Return what the executions would add to the totals."""
    added = []
    async for rows in _read_in_batches(connection, ids):
        _, more = await _count_usage(connection, rows)
        added += more
    return added


async def _read_in_batches(
    connection: Connection, ids: Sequence[str]
) -> AsyncIterator[list[store.IndexSourceRow]]:
    for start in range(0, len(ids), AT_ONCE):
        yield await store.read_sources(connection, ids[start : start + AT_ONCE])


async def _collect_words(
    connection: Connection, rows: Sequence[store.IndexSourceRow]
) -> dict[str, str]:
    records = await store.read_records(connection, [row["id"] for row in rows])
    short = [row for row in rows if len(row["plan"]) < store.HEAD_CHARS]
    words = await in_thread(partial(_collect_each, short, records))
    for row in rows:
        if row["id"] not in words:  # one at a time, since a plan may hold megabytes
            whole = row.copy()
            whole["plan"] = await executions.read_plan(connection, row["id"])
            words |= await in_thread(partial(_collect_each, [whole], records))
    return words


def _collect_each(
    rows: Sequence[store.IndexSourceRow], records: dict[str, store.EncodedRecords]
) -> dict[str, str]:
    return {row["id"]: collect_words(row, records[row["id"]]) for row in rows}


async def _add_usage(connection: Connection, rows: Sequence[store.IndexSourceRow]) -> list[str]:
    tallies, added = await _count_usage(connection, rows)
    await usage_store.add(connection, added)
    return tallies


async def _count_usage(
    connection: Connection, rows: Sequence[store.IndexSourceRow]
) -> tuple[list[str], list[UsageRow]]:
    """Return each execution's encoded tally, and what all of them add to the totals."""
    news = await store.count_model_events(connection, rows)
    tallies = []
    added = []
    for row in rows:
        tally, more = count_usage(row, news.get(row["id"], ()))
        tallies.append(tally.model_dump_json())
        added += more
    return tallies, added
