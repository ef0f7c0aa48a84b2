"""examples/invoices on a real server. `INVOICES=500 pytest -s` runs a whole batch."""

import json
import os
import re
import shutil
import time

import pytest

from tests.docs.test_guides import run_script, terminal
from tests.rig import ROOT, free_port, until
from tests.rig.pages import examples
from tests.rig.storage import reachable_folder
from tests.rig.world import says

EXAMPLE = ROOT / "examples/invoices"
SIZE = int(os.environ.get("INVOICES", "30"))
SLOTS = 8
STALLING = f"""
import threading

book_at_once = book


def book(**entry):
    booked = book_at_once(**entry)
    if len(Path("ledger.jsonl").read_text().splitlines()) > {SIZE // 2}:
        Path(f"stalled-{{entry['invoice']}}").touch()
        threading.Event().wait()
    return booked
"""


@pytest.fixture(autouse=True)
def model(world):
    def read_invoice(seen):
        payee, total = re.search(r"Pay (\w+) the sum of (\d+)", seen.text).groups()
        return says({"payee": payee, "total": int(total)}, size=100)

    world.always = read_invoice


def read_ledger(folder):
    return [json.loads(line) for line in (folder / "ledger.jsonl").read_text().splitlines()]


def test_the_run_survives_a_kill_within_its_writes_and_a_redeploy(spawn, world):
    server = spawn(world.config() | {"plugins": ["invoices", "bank"]}, PYTHONDONTWRITEBYTECODE=1)
    api, home = server.api, server.home
    workflow, bank = ((EXAMPLE / name).read_text() for name in ("invoices.py", "bank.py"))
    assert len(workflow.splitlines()) < 60
    (home / "invoices.py").write_text(workflow)
    (home / "bank.py").write_text(bank + STALLING)
    server.start()
    totals = {f"N{n}": 10_000 if n % 100 == 3 else n for n in range(1, SIZE + 1)}
    batch = [{"number": n, "text": f"Pay Acme the sum of {total}."} for n, total in totals.items()]
    times = [time.monotonic()]
    id = api.create(workflow="pay_invoices", input=batch)

    until(lambda: len(list(home.glob("stalled-*"))) == SLOTS, 120)
    server.kill()
    times.append(time.monotonic())
    (home / "bank.py").write_text(bank)
    server.start()
    until(lambda: api.settle(id)["status"] == "waiting", 120)
    times.append(time.monotonic())
    decisions = [item for item in api.pending(id) if item["kind"] == "decision"]
    cut_off = {path.name.removeprefix("stalled-") for path in home.glob("stalled-*")}
    assert {item["arguments"]["invoice"] for item in decisions} == cut_off

    assert server.stop() == 0
    changed = workflow.replace("Read this invoice.", "Read it well.").replace("days=1", "seconds=0")
    (home / "invoices.py").write_text(changed)
    server.start()
    times.append(time.monotonic())
    for item in api.pending(id):
        if item["kind"] == "decision":
            api.send_json(f"/v1/inbox/{item['id']}/answer", value={"outcome": "done"})
        else:
            api.send_json(f"/v1/inbox/{item['id']}/approve")
    assert api.finish(id)["data"] == {"paid": sum(totals.values()), "declined": []}
    times.append(time.monotonic())

    *payments, closing = read_ledger(home)
    assert sorted((each["invoice"], each["amount"]) for each in payments) == sorted(totals.items())
    assert (closing, len(world.requests)) == ({"closed": sum(totals.values())}, SIZE)
    stages = ("killed", "waiting again", "redeployed", "completed")
    print(*(f"{s} at {t - times[0]:.1f} s" for s, t in zip(stages, times[1:], strict=True)))


def test_the_readme_s_commands(world):
    home, port = reachable_folder(), free_port()
    try:
        folder = shutil.copytree(
            EXAMPLE, home / "invoices", ignore=shutil.ignore_patterns("*.jsonl")
        )
        _tests, *commands = examples("examples/invoices/README.md", "sh")
        script = "".join(commands).replace("perdure serve", f"perdure serve --port {port}")
        variables = terminal(world, f"http://127.0.0.1:{port}")
        variables["PERDURE_DATA_DIR"] = home / "data"
        said = run_script(f"{script}kill %1; wait %1", folder, variables)
        for words in ("It waits.", "approval", "undone its writes", "It was cancelled."):
            assert words in said
        assert [entry["amount"] for entry in read_ledger(folder)] == [120, -120]
    finally:
        shutil.rmtree(home, ignore_errors=True)
