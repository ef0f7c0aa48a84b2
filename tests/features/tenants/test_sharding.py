"""The steps that docs/operating/sizing.md gives for splitting one database's tenants over two."""

import re

from tests.rig import ROOT, until
from tests.rig.flows import flow
from tests.rig.processes import Api
from tests.rig.storage import sql

AMOUNTS = {"stays": 1, "moves": 2}
RUNS_TO_DO = "SELECT FROM pgqueuer WHERE entrypoint = 'run'"
SIZING = ROOT / "docs/operating/sizing.md"


def paying(action, amount):
    return flow({"action": action, "arguments": {"amount": amount}})


def tenants_of(home):
    [query] = re.findall(r"```sql\n(.*?)```", SIZING.read_text(), re.DOTALL)
    return {row["tenant"] for row in sql(home.database, query)} - {"default"}


def test_each_tenant_goes_on_in_one_copy_and_nothing_is_done_twice(spawn, cluster, world):
    old, worker = spawn(workers=0).start(), spawn(command="worker").start()
    keys, waiting, queued = {}, {}, {}
    for tenant, amount in AMOUNTS.items():
        keys[tenant] = old.api.send_json("/v1/keys", name="k", scopes=["admin"], tenant=tenant)
        with Api(old.url, keys[tenant]["key"]) as api:
            waiting[tenant] = api.run(flow=paying("refund", amount))["id"]
    worker.stop()
    for tenant, amount in AMOUNTS.items():
        with Api(old.url, keys[tenant]["key"]) as api:
            queued[tenant] = api.create(flow=paying("charge", amount))
    old.stop()

    new = spawn(database=cluster.copy_of(spawn.database), workers=0)
    homes = {"stays": old, "moves": new}
    assert tenants_of(old) == tenants_of(new) == set(homes)
    old.start().api.delete("/v1/tenants/moves").raise_for_status()
    new.start().api.delete("/v1/tenants/stays").raise_for_status()
    for tenant, home in homes.items():
        assert tenants_of(home) == {tenant}
        spawn(database=home.database, command="worker").start()

    for tenant, home in homes.items():
        with Api(home.url, keys[tenant]["key"]) as api:
            api.decide(waiting[tenant])
            ended = [api.finish(id)["status"] for id in (waiting[tenant], queued[tenant])]
        assert ended == ["completed", "completed"]
    until(lambda: not any(sql(home.database, RUNS_TO_DO) for home in homes.values()))
    for action in ("refund", "charge"):
        assert sorted(each["amount"] for each in world.arguments(action)) == [1, 2]
    with Api(old.url, keys["moves"]["key"]) as api:
        assert api.get("/v1/executions").status_code == 401
