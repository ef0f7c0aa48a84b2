"""Whether a long history slows requests down, and whether a long execution stores too much.

python -m benchmarks.history
"""

import asyncio
import random
from statistics import median

from benchmarks.stage import Stage, start_many, tidy, timed
from tests.rig.flows import flow
from tests.rig.storage import index_all, sql

SIZES, SEEDS, ROUNDS = (100_000, 1_000_000), 100, 300
ASKING = {"flow": flow({"wait": {"kind": "approval"}})}
TABLES = {"executions": "id", "events": "execution_id", "steps": "execution_id"}
ITEMS = {"inbox": "execution_id", "execution_index": "execution_id"}


def multiply(database, times):
    """Copy what real runs stored, under older ids."""
    for table, column in (TABLES | ITEMS).items():
        [[columns]] = sql(
            database,
            """SELECT array_agg(column_name::text) FROM information_schema.columns
               WHERE table_name = $1 AND is_identity = 'NO'""",
            table,
        )
        older = "left({0}, 3) || lpad(to_hex(n), 14, '0') || right({0}, 14)"
        values = [older.format(name) if name in ("id", column) else name for name in columns]
        if table == "execution_index":  # each copy has an order number of its own
            number = "'ord-' || left(md5(n || execution_id), 8)"
            values[columns.index("words")] = f"replace(words, execution_id, {number})"
        sql(
            database,
            f"""INSERT INTO {table} ({", ".join(columns)}) SELECT {", ".join(values)}
                FROM generate_series(1, {times - 1}) AS n, {table} ORDER BY n""",
        )
    tidy(database)


def filled(stage, size):
    """Nine in ten are answers. The others asked for an approval, and one in a hundred still do."""
    server = stage.perdure(database := stage.database())
    start_many(server.url, SEEDS * 9 // 10, {"model": "short", "input": "x"})
    for id in list(start_many(server.url, SEEDS // 10, ASKING))[1:]:
        server.api.decide(id)
        server.api.finish(id)
    asyncio.run(index_all(database))
    multiply(database, size // SEEDS)
    assert sql(database, "SELECT count(*) FROM executions")[0][0] == size
    sample = f"SELECT id FROM executions ORDER BY random() LIMIT {ROUNDS}"
    server.ids = [row[0] for row in sql(database, sample)]
    numbers = "SELECT substring(words FROM 'ord-[0-9a-f]+') FROM execution_index"
    sample = f"{numbers} WHERE words LIKE '%ord-%' ORDER BY random() LIMIT {ROUNDS}"
    server.orders = [row[0] for row in sql(database, sample)]
    server.api.headers.pop("connection")
    return server


def search(server, text):
    seconds, page = timed(server.api.read, "/v1/search/executions", q=text)
    assert page["items"]
    return seconds, page


REQUESTS = {
    "create": lambda server: timed(server.api.run, model="short", input="x"),
    "inspect": lambda server: timed(server.api.read, f"/v1/executions/{server.ids.pop()}"),
    "list": lambda server: timed(server.api.read, "/v1/executions"),
    "list those waiting": lambda server: timed(server.api.read, "/v1/executions", status="waiting"),
    "inbox": lambda server: timed(server.api.read, "/v1/inbox", status="pending"),
    "search for one order": lambda server: search(server, server.orders.pop()),
    "search for a common word": lambda server: search(server, "ord-"),
}


def requests(stage):
    servers = [filled(stage, size) for size in SIZES]
    for name, request in REQUESTS.items():
        times = {server: [] for server in servers}
        for _ in range(ROUNDS):
            for server in random.sample(servers, 2):
                times[server].append(request(server)[0] * 1000)
        small, large = map(median, times.values())
        print(
            f"{name}: {small:.1f} ms with 100,000, {large:.1f} with 1,000,000: {large / small:.2f}"
        )


def turns(stage):
    server = stage.perdure(database := stage.database())

    def stored_kb(model):
        ended = server.api.run(
            model=model, input="x", actions=["lookup"], limits={"max_turns": 200}
        )
        assert ended["usage"]["model_requests"] == int(model.removeprefix("turns"))
        size = "SELECT sum(octet_length(t::text)) FROM {} t WHERE {} = $1"
        sizes = [sql(database, size.format(*each), ended["id"])[0][0] for each in TABLES.items()]
        return sum(sizes) / 1000

    short, long = stored_kb("turns20"), stored_kb("turns200")
    print(f"stored: {short:.0f} KB for 20 turns, {long:.0f} KB for 200: {long / short:.1f}")
    server.stop()


if __name__ == "__main__":
    with Stage() as stage:
        turns(stage)
        requests(stage)
