"""The inbox as a team uses it: searched, followed, decided in bulk, and raced for."""

import json
from contextlib import contextmanager

import pytest

from tests.rig import until
from tests.rig.flows import flow
from tests.rig.processes import Process
from tests.rig.storage import sql
from tests.rig.world import Reply, calls, chunk, says

CARD = "4111222233334444"


def configure(config, world):
    title = "Refund {{ arguments.amount }} to {{ arguments.card | default('the customer') }}"
    config["actions"]["refund"] |= {"title": title, "redact": ["arguments.card"]}
    config["actions"]["charge"] |= {"title": "Charge {{ arguments.amount }}"}
    config["policy"] = [over(1000)]
    config["agents"] = {
        "support": {"actions": ["refund"]},
        "junior": {"actions": ["refund"], "policy": [over(100)]},
        "lead": {"delegates": ["junior", "support"]},
    }


def over(amount):
    return {
        "verdict": "deny",
        "actions": "refund",
        "when": f"{{{{ arguments.amount > {amount} }}}}",
    }


def ask(api, input="x", **wait):
    id = api.run(input=input, flow=flow({"wait": {"kind": "approval"} | wait}))["id"]
    return api.pending(id)[0]["id"]


def ask_for_refund(api, world, arguments, **request):
    world.script(calls(("refund", arguments)))
    world.always = lambda seen: says("ok")
    return api.pending(api.run(**{"agent": "support", "input": "x"} | request)["id"])[0]


def find(api, **query):
    page = api.read("/v1/inbox", **query)
    assert page["total"] == len(page["items"])
    return [item["id"] for item in page["items"]]


def refusal(response):
    return response.status_code, response.json()["code"]


@contextmanager
def follow(api):
    with api.stream("GET", "/v1/inbox/stream") as response:
        lines = response.iter_lines()
        changes = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
        assert next(changes) == {"type": "inbox.reset"}
        yield changes


def test_words_are_found_in_arguments_prompts_and_inputs_and_nowhere_else(api):
    odd = ask(api, arguments={"to": 'Ann "100%" O\\Hara', "raw": "\0\ud800"})
    asked = ask(api, prompt="Ship to Zürich?")
    given = ask(api, input={"ticket": "T-7781"})
    wanted = {' "100%" o\\h ': [odd], "zürich": [asked], "t-7781": [given]}
    wanted |= {q: [] for q in ["1_0%", "original_arguments", "pending", "null", "triggers"]}
    assert {q: find(api, q=q, status="pending") for q in wanted} == wanted
    with api.with_key("approve") as approver:  # who cannot read inputs
        assert (find(approver, q="T-7781"), find(approver, q="Zürich")) == ([], [asked])


def test_a_search_cannot_probe_what_is_redacted_for_its_caller(api, world):
    item = ask_for_refund(api, world, {"amount": 5, "card": CARD, "note": f"Mr Quill, {CARD}"})
    assert item["title"] == "Refund 5 to [redacted]"
    with api.with_key("read") as reader:
        assert (find(reader, q=CARD[:6]), find(reader, q="quill")) == ([], [item["id"]])
    assert find(api, q=CARD[:6]) == [item["id"]]
    api.send_json(f"/v1/inbox/{item['id']}/deny")
    assert find(api, q=CARD[:6]) == api.read("/v1/audit", q=CARD[:6])["items"] == []
    pasted = "\u202a quill\u202c\xa0"
    assert [e["subject"] for e in api.read("/v1/audit", q=pasted)["items"]] == [item["id"]]
    assert find(api, q=pasted) == [item["id"]]


def test_items_are_filtered_counted_and_paged_in_each_order(api, world):
    a, b, c = (ask_for_refund(api, world, {"amount": n}, user="pat")["id"] for n in range(3))
    ask(api)
    assert find(api, user="pat", agent="support", action="refund") == [a, b, c]
    assert find(api, user="pat", agent="junior") == find(api, user="pat", action="charge") == []
    assert find(api, id=[c, a]) == [a, c]
    for id in (b, c, a):
        api.send_json(f"/v1/inbox/{id}/deny")
    for order, expected in {
        "oldest": [a, b, c],
        "newest": [c, b, a],
        "resolved": [a, c, b],
    }.items():
        first = api.read("/v1/inbox", user="pat", order=order, limit=2)
        second = api.read("/v1/inbox", user="pat", order=order, cursor=first["next_cursor"])
        assert [item["id"] for item in first["items"] + second["items"]] == expected
        assert (first["total"], second["total"], second["next_cursor"]) == (3, 3, None)


def test_each_item_of_a_bulk_decision_is_judged_and_audited_alone(api):
    plain, taken = ask(api), ask(api)
    guarded, question = ask(api, approvers={"role": "finance"}), ask(api, kind="clarification")
    api.send_json(f"/v1/inbox/{taken}/approve")
    ids = [taken, guarded, question, "in_0", plain]
    with api.with_key("approve") as operator:
        decided = operator.send_json("/v1/inbox/decide", ids=ids, decision="approve")["items"]
    assert [(d["id"], d["status"], d["error"] and d["error"]["code"]) for d in decided] == [
        (taken, "approved", "already_resolved"),
        (guarded, "pending", "wrong_approver"),
        (question, "pending", "wrong_kind"),
        ("in_0", None, "not_found"),
        (plain, "approved", None),
    ]
    assert "already approved, by admin at" in decided[0]["error"]["message"]
    [entry] = api.read("/v1/audit", action="inbox", actor="BACK")["items"]
    assert entry["subject"] == plain
    assert not api.read("/v1/audit", subject=plain, until="2020-01-01T00:00:00Z")["items"]
    with api.with_key("admin", tenant="other") as other:
        [foreign] = other.send_json("/v1/inbox/decide", ids=[guarded], decision="deny")["items"]
    assert (foreign["status"], foreign["error"]["code"]) == (None, "not_found")


def test_the_loser_of_a_race_learns_who_won(api):
    url = f"/v1/inbox/{ask(api)}"
    api.send_json(f"{url}/approve", on_behalf_of="ann")
    assert api.send_json(f"{url}/approve", on_behalf_of="bob")["on_behalf_of"] == "ann"
    assert "already approved, by admin for ann at" in api.post(f"{url}/deny").json()["detail"]


@pytest.mark.parametrize(("agent", "too_much"), [("support", 1400), ("lead", 140)])
def test_an_edit_faces_the_policies_of_its_own_call(api, world, agent, too_much):
    if agent == "lead":
        world.script(calls(("junior", {"input": "x"})))
    item = ask_for_refund(api, world, {"amount": 40}, agent=agent)
    url = f"/v1/inbox/{item['id']}"
    refused = api.post(f"{url}/approve", json={"arguments": {"amount": too_much}})
    assert (refusal(refused), api.read(url)["status"]) == ((403, "denied_by_policy"), "pending")
    assert not api.read("/v1/audit", subject=item["id"])["items"]
    edited = api.send_json(f"{url}/approve", arguments={"amount": 90})
    assert edited["title"] == "Refund 90 to the customer"
    api.finish(item["execution_id"])
    assert world.arguments("refund") == [{"amount": 90}]


def test_an_edit_of_an_earlier_releases_item_faces_its_plans_policy(api, server, world):
    item = ask_for_refund(api, world, {"amount": 40}, agent="junior")
    sql(server.database, "DELETE FROM steps WHERE name LIKE '%/approval/policies'")
    refused = api.post(f"/v1/inbox/{item['id']}/approve", json={"arguments": {"amount": 140}})
    assert refusal(refused) == (403, "denied_by_policy")


def test_a_write_that_succeeded_late_is_announced_and_cannot_be_called_failed(api, world):
    gate = world.hold("charge")
    id = api.create(flow=flow({"action": "charge", "arguments": {"amount": 7}}))
    until(lambda: world.acted["charge"])
    api.send_json(f"/v1/executions/{id}/cancel")
    [item] = api.read("/v1/inbox", outcome_unknown=True, status="pending")["items"]
    url = f"/v1/inbox/{item['id']}"
    with follow(api) as changes:
        gate.set()
        next(c for c in changes if c["id"] == item["id"] and api.read(url)["late_result"])
    refused = api.post(f"{url}/answer", json={"value": {"outcome": "failed"}})
    assert refusal(refused) == (409, "already_succeeded")
    assert api.send_json(f"{url}/answer", value={"outcome": "done"})["title"] == "Charge 7"


def test_a_stream_has_its_tenants_changes_from_any_process(api, server, world):
    second = Process(world.config(), server.database).start()
    try:
        with follow(second.api) as changes, api.with_key("admin", tenant="other") as other:
            ask(other)
            id = ask(api)
            assert next(c for c in changes if c["type"] == "inbox.changed")["id"] == id
            api.send_json(f"/v1/inbox/{id}/deny")
            assert next(changes)["id"] == id
            listeners = "datname = current_database() AND query = 'SELECT 1' AND state = 'idle'"
            sql(
                server.database,
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {listeners}",
            )
            assert next(changes) == {"type": "inbox.reset"}
            assert second.stop() == 0
            assert all(change["type"] == "inbox.reset" for change in changes)
    finally:
        second.close()


def judge_ticket(seen):
    amount, words = (900, "doubtful") if "TICKET-A" in seen.text else (120, "safe")
    thinking = [chunk(reasoning_content=f"It looks {words}."), chunk(content=words)]
    if "tools" not in seen.body:
        return Reply([*thinking, *says("").frames])
    return Reply([*thinking, *calls(("refund", {"amount": amount})).frames])


ASKS = {"agent": {"input": "{{ value }}", "actions": ["refund"]}}
ADVISES = {"agent": {"input": "{{ value }}"}}
PAYS = {"action": "refund", "arguments": {"amount": "{{ 900 if value == 'doubtful' else 120 }}"}}


@pytest.mark.parametrize("steps", [[ASKS], [ADVISES, PAYS], None])
def test_an_items_reasoning_is_its_own_branchs(api, world, steps):
    world.always = judge_ticket
    tickets = ["TICKET-A", "TICKET-B"]
    if steps:
        id = api.run(input=tickets, flow=flow({"for_each": "{{ input }}", "steps": steps}))["id"]
    else:
        world.script(calls(*[("support", {"input": ticket}) for ticket in tickets]))
        id = api.run(flow=flow({"agent": {"input": "x", "agent": "lead"}}))["id"]
    contexts = {
        item["arguments"]["amount"]: api.read(f"/v1/inbox/{item['id']}/context")
        for item in api.pending(id)
    }
    assert {amount: (c["reasoning"], c["text"]) for amount, c in contexts.items()} == {
        900: ("It looks doubtful.", "doubtful"),
        120: ("It looks safe.", "safe"),
    }


def test_a_dags_task_is_not_explained_by_the_one_beside_it(api, world):
    world.always = judge_ticket
    tasks = [
        {"id": "other", "agent": {"input": "TICKET-B"}},
        {"id": "pay", "depends_on": ["other"], "action": "refund", "arguments": {"amount": 900}},
    ]
    [item] = api.pending(api.run(flow=flow({"dag": {"tasks": tasks}}))["id"])
    assert api.read(f"/v1/inbox/{item['id']}/context")["text"] is None


def test_a_context_has_the_turns_and_calls_before_the_item(api, world):
    world.script(says("Shall I refund it?"), calls(("lookup", {"key": "A7"})))
    chat = {"session": "chat", "user": "ann", "actions": ["lookup", "refund"], "agent": None}
    api.run(input="It came broken.", **chat)
    item = ask_for_refund(api, world, {"amount": 5}, input="yes please", **chat)
    context = api.read(f"/v1/inbox/{item['id']}/context")
    assert [m["text"] for m in context["conversation"]] == ["It came broken.", "Shall I refund it?"]
    assert (context["input"], context["user"]) == ("yes please", "ann")
    assert [call["action"] for call in context["calls"]] == ["lookup"]


def test_a_context_has_only_what_was_said_in_a_history_with_calls(api, world):
    history = [
        {"role": "user", "content": "It came broken."},
        {"role": "assistant", "content": None, "calls": [{"id": "1", "name": "lookup"}]},
        {"role": "tool", "content": {"paid": 5}, "call_id": "1"},
        {"role": "assistant", "content": "Shall I refund it?"},
    ]
    request = {"history": history, "actions": ["refund"], "agent": None}
    item = ask_for_refund(api, world, {"amount": 5}, input="yes please", **request)
    assert api.read(f"/v1/inbox/{item['id']}/context")["conversation"] == [
        {"role": "user", "text": "It came broken."},
        {"role": "assistant", "text": "Shall I refund it?"},
    ]


def test_a_title_reads_only_arguments(api):
    action = {"kind": "client", "title": "{{ secrets.token }}"}
    assert "use arguments" in api.put("/v1/actions/t", json=action).json()["detail"]


def test_a_key_can_ask_who_it_is(api):
    with api.with_key("run", roles=["finance"], tenant="other") as key:
        current = key.read("/v1/keys/current")
    shown = [current[name] for name in ("name", "tenant", "scopes", "roles")]
    assert shown == ["backend", "other", ["run"], ["finance"]]
