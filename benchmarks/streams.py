"""What readers cost an API process, whose worker is another process; and how long tokens are held.

python -m benchmarks.streams
"""

import asyncio
import time
from contextlib import AsyncExitStack
from statistics import median

import uvloop

from benchmarks.model import SCRIPTS
from benchmarks.stage import STATISTICS_SECONDS, Stage, client, events_of, resident_mb, start_many
from tests.rig.flows import flow
from tests.rig.storage import sql

WAITING = {"flow": flow({"wait": {"kind": "approval"}})}


async def open_streams(api, ids):
    """Each of another execution."""
    async with client(api.url) as session, AsyncExitStack() as streams:
        before = resident_mb(api)
        for count, id in enumerate(ids, 1):
            response = await streams.enter_async_context(session.get(f"/v1/executions/{id}/stream"))
            await response.content.readuntil(b"execution.waiting")
            if count in (500, 5000):
                each = (resident_mb(api) - before) * 1024 / count
                print(f"{count:,} open streams: {each:.1f} KB each")


async def many_readers(api, readers):
    """Counts every transaction, the idle polls too, from when all are connected to the end."""

    async def transactions():
        await asyncio.sleep(STATISTICS_SECONDS)
        count = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        return sql(api.database, count)[0][0]

    async def read(response):
        deltas = [event.get("delta", "") async for event in events_of(response)]
        assert "".join(deltas) == SCRIPTS["paced"].answer

    gated = flow({"wait": {"kind": "approval"}}, {"agent": {"model": "paced", "input": "x"}})
    id = api.api.run(flow=gated)["id"]
    async with client(api.url) as session:
        responses = [await session.get(f"/v1/executions/{id}/stream") for _ in range(readers)]
        before = await transactions()
        api.api.decide(id)
        await asyncio.gather(*map(read, responses))
        print(f"{readers:,} readers of one execution: {await transactions() - before} transactions")


async def never_reading(api, script):
    """Until the last event, which holds the whole answer once more."""
    id, before, most = api.api.create(model=script, input="x"), resident_mb(api), 0
    async with client(api.url) as session, session.get(f"/v1/executions/{id}/stream"):
        is_running = "SELECT FROM executions WHERE id = $1 AND ended_at IS NULL"
        while (grown := resident_mb(api) - before, sql(api.database, is_running, id))[1]:
            most = max(most, grown)
            await asyncio.sleep(0.2)
    size = len(SCRIPTS[script].answer) / 1e6
    commits = "SELECT octet_length(batch) FROM events WHERE execution_id = $1 ORDER BY last_id"
    largest = max(row[0] for row in sql(api.database, commits, id)[:-1]) / 2**20
    print(f"a reader that reads none of {size:.0f} MB: at most {most:.1f} MB more", end="; ")
    print(f"the largest commit before the last was {largest:.1f} MB")


async def delays(server):
    body, delays = {"model": "clock", "input": "x"}, []
    async with client(server.url) as session:
        streaming = {"accept": "text/event-stream"}
        async with session.post("/v1/executions?type=delta", json=body, headers=streaming) as reply:
            async for event in events_of(reply):
                delays += [time.time() - float(sent) for sent in event.get("delta", "").split()]
    middle, most = median(delays) * 1000, max(delays) * 1000
    print(f"from the model to the client: {middle:.0f} ms for the median token, {most:.0f} at most")


def main():
    with Stage() as stage:
        worker = stage.perdure(database := stage.database())
        ids = start_many(worker.url, 5000, WAITING)
        uvloop.run(delays(worker))
        api = stage.perdure(database, workers=0)
        api.api.events(api.api.create(model="text", input="x"))  # the first request loads much
        for script in ("mb5", "mb50"):
            uvloop.run(never_reading(api, script))
        api.crash_and_restart()
        api.api.events(api.api.create(model="text", input="x"))
        uvloop.run(open_streams(api, ids))
        for readers in (1, 100, 1000):
            uvloop.run(many_readers(api, readers))


if __name__ == "__main__":
    main()
