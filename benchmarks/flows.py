"""How flows scale with their history and their width.

python -m benchmarks.flows
"""

import statistics

from benchmarks.stage import Stage, timed
from tests.rig.flows import flow, keep, on
from tests.rig.storage import sql

LOOKUP = {"action": "lookup", "arguments": {"key": "{{ value }}"}}
STORED = {"events": "batch", "steps": "name || value", "snapshots": "snapshot"}


def resuming(api):
    """From a signal until the flow waits again, after so many steps."""
    again = {"if": "{{ state.n > 1 }}", "then": [{"emit": "turn", "value": "{{ state.n - 1 }}"}]}
    triggers = [on("turn", keep("n"), LOOKUP, again), on("poke", keep("poked"))]
    looping = flow({"emit": "turn"}, also=triggers, close="manual")
    ids = [api.run(flow=looping, input=steps // 4)["id"] for steps in (100, 10_000)]

    def resume(id):
        api.signal(id, "poke")
        assert api.settle(id)["status"] == "waiting"

    rounds = [[timed(resume, id)[0] for id in ids] for _ in range(51)]
    short, long = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    print(
        f"resuming: {short:.1f} ms after 100 steps, {long:.1f} ms after 10,000: {long / short:.2f}"
    )


def fanning_out(api, database):
    def run(items):
        fan = flow({"for_each": "{{ input }}", "steps": [LOOKUP]}, keep("found"))
        seconds, execution = timed(lambda: api.run(flow=fan, input=list(range(items))))
        assert execution["data"] == {"found": ["found"] * items}
        sizes = [
            sql(
                database,
                f"SELECT sum(octet_length({column})) FROM {table} WHERE execution_id = $1",
                execution["id"],
            )
            for table, column in STORED.items()
        ]
        return seconds, sum(rows[0][0] for rows in sizes) / 1e6

    rounds = [(*run(1000), *run(10_000)) for _ in range(5)]
    seconds, size, more_seconds, more_size = map(statistics.median, zip(*rounds, strict=True))
    print(f"for_each, time: {seconds:.2f} s, {more_seconds:.2f} s: {more_seconds / seconds:.1f}")
    print(f"for_each, storage: {size:.1f} MB, {more_size:.1f} MB: {more_size / size:.1f}")


def main():
    with Stage() as stage:
        stage.config["actions"]["lookup"]["effect"] = "read"
        # One process: between two, the pace of notices would hide a slower resume.
        server = stage.perdure(database := stage.database())
        resuming(server.api)
        fanning_out(server.api, database)


if __name__ == "__main__":
    main()
