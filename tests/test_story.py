"""The support example, on a real local model and the private Postgres."""

import json
from pathlib import Path

from perdure.core.documents import read_document
from tests.rig import assert_gapless, fields_of, of_type, until
from tests.rig.llama import TINY_MODEL

EXAMPLE = Path(__file__).parents[1] / "examples" / "support"
TICKET = "Order A7 was charged twice. Please refund 40 dollars."


def test_a_refund_approved_after_a_kill_is_paid_once_and_the_stream_carries_on(spawn, tmp_path):
    config = read_document((EXAMPLE / "perdure.yaml").read_bytes())
    config["models"] = {"small": {"provider": "local", "model": TINY_MODEL}}
    ledger = tmp_path / "refunds.jsonl"
    server = spawn(config, database=None, PYTHONPATH=EXAMPLE, SHOP_LEDGER=ledger).start()
    until(lambda: "The local model" in server.log, 900)  # the first time, it is downloaded

    id = server.api.create(agent="support", input=TICKET)
    token = server.api.send_json(f"/v1/executions/{id}/token")["token"]
    follow = {"token": token, "type": "instant", "seconds": 300}
    before = server.api.events(id, until=lambda seen: of_type(seen, "execution.waiting"), **follow)
    server.crash_and_restart()
    assert not ledger.exists()

    [item] = server.api.pending(id)
    assert (item["action"], item["arguments"]["order"]) == ("refund", "A7")
    server.api.send_json(f"/v1/inbox/{item['id']}/approve")
    after = server.api.events(id, after=before[-1]["id"], **follow)

    [refund] = map(json.loads, ledger.read_text().splitlines())
    assert (refund["order"], refund["amount"]) == ("A7", item["arguments"]["amount"])
    assert before + after == server.api.events(id, **follow)
    assert_gapless(server.api.events(id))
    data = after[-1]["execution"]["data"]
    assert fields_of(after) == data
    assert list(data) == ["summary", "risk", "reply"]
    assert len({event["at"] for event in of_type(after, "field.delta")}) > len(data)
