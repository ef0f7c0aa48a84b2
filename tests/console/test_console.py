import json
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from tests.console.locators import button, card
from tests.features.access.issuer import CLIENT, Issuer
from tests.rig import browser as rig
from tests.rig.cast import Cast
from tests.rig.processes import Process
from tests.rig.world import Reply, calls, chunk, end, pieces, says

pytestmark = pytest.mark.skipif(not rig.PROGRAM, reason="Chromium is not installed")

HOSTILE = "<img src=x onerror=alert(1)><b id=planted>bold</b>"
ORDER = 2**63 + 1


@pytest.fixture(scope="module")
def server(cluster, outside):
    issuer = Issuer()
    config = outside.config() | {"oidc": issuer.config(console=CLIENT)}
    config["models"]["free"] = outside.model("free")
    config["models"]["main"] |= {"price": {"input": 1000, "output": 2000}}
    config["actions"]["refund"]["parameters"]["properties"]["order"] = {"type": "integer"}
    config["agents"] = {"support": {"actions": ["refund"]}}
    config["agents"] |= {
        "researcher": {},
        "billing": {"delegates": ["researcher"]},
        "clerk": {"delegates": ["researcher"], "handoffs": ["billing"]},
    }
    config["plugins"] = ["orders"]
    server = Process(
        config, cluster.new_database(), PYTHONPATH=Path(__file__).parents[1] / "client"
    )
    try:
        yield server.start()
    finally:
        server.close()
        issuer.close()


def test_an_operator_approves_an_edited_refund_and_sees_it_finish(api, world, page, visit):
    visit("inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    world.script(calls(("refund", {"amount": 140, "order": ORDER})), says("Refunded 70."))
    id = api.create(agent="support", input="I was charged twice.")
    expect(card(page, "What led to it")).to_contain_text("I was charged twice.")

    button(page, "Approve").dispatch_event("click", {"detail": 2})  # left over from another item
    button(page, "Edit").click()
    page.get_by_label("amount").fill('"much"')
    button(page, "Approve with edits").click()
    expect(page.get_by_role("alert")).to_contain_text("amount")
    page.get_by_label("amount").fill("70")
    button(page, "Approve with edits").click()
    expect(page.locator(".question")).to_contain_text("Approved with edits by admin")

    visit(f"executions/{id}")
    expect(page.locator(".heading")).to_contain_text("completed")
    expect(card(page, "Answer")).to_contain_text("Refunded 70.")
    expect(page.locator(".stats")).to_contain_text("$0.04")
    assert world.arguments("refund") == [{"amount": 70, "order": ORDER}]


def read_timeline(page):
    """Each row's title, indented by its depth."""
    rows = page.locator(".timeline li").all()
    levels = [int(row.get_attribute("aria-level")) - 1 for row in rows]
    titles = page.locator(".timeline .what strong").all_inner_texts()
    return ["  " * level + title for level, title in zip(levels, titles, strict=True)]


def test_the_timeline_nests_a_handoff_and_its_delegates(api, world, page, visit):
    both = calls(*[("researcher", {"input": job}) for job in "ab"])
    world.script(calls(("transfer_to_billing", {})), both, says("A."), says("B."), says("Paid."))
    visit(f"executions/{api.run(agent='clerk', input='Go.')['id']}")
    expect(card(page, "Answer")).to_contain_text("Answered by billing")
    assert read_timeline(page)[1:] == [  # after the note on its strategy
        "main",
        "transfer_to_billing",
        "  main",
        *["  researcher", "    main"] * 2,
        "  main",
    ]


def test_a_workflow_is_listed_and_shown_with_its_steps(api, world, page, visit):
    world.script(calls(("researcher", {"input": "a"})), says("Found."), says("One."), says("Two."))
    api.run(workflow="settle", input=["first", "second"])
    api.run(flow={"triggers": [{"when": "start", "steps": [{"set": {"n": 1}}]}]})
    visit("executions?workflow=settle")
    expect(page.locator("tbody tr")).to_contain_text(["settle@3"])
    page.locator("tbody a").click()
    expect(page.locator(".heading")).to_contain_text("settle@3completed")
    assert read_timeline(page) == [
        "Item 0",
        "  agent clerk",
        "    main",
        "    researcher",
        "      main",
        "    main",
        "Item 1",
        "  agent clerk",
        "    main",
        "ledger",
    ]
    expect(card(page, "Graph")).to_have_count(0)


def test_a_wait_for_a_signal_or_for_code_is_explained(api, page, visit):
    id = api.run(workflow="drift", input=HOSTILE)["id"]
    visit(f"executions/{id}")
    expect(card(page, "Waiting for")).to_contain_text(HOSTILE)
    assert page.locator("#planted, main img").count() == 0
    api.signal(id, HOSTILE)
    expect(card(page, "Waiting for")).to_contain_text("drift@1 no longer fits this run")


def test_hostile_text_stays_text(api, world, page, visit):
    asked = calls(("refund", {"amount": 1, HOSTILE: "gnp\u202e.exe"}))
    world.script(Reply([chunk(content=HOSTILE), *asked.frames]))
    id = api.run(agent="support", input=HOSTILE, session="chat")["id"]
    api.put("/v1/agents/odd", json={"system": HOSTILE})
    for name in ("page.html", "page.txt"):
        api.put(f"/v1/workspaces/site/files/{name}", content=HOSTILE)
    api.send_json(
        "/v1/workspaces/site/records", id="note", collection="c", content=f"memo {HOSTILE}"
    )
    for route, place in [
        ("inbox", ".question"),
        (f"executions/{id}", ".halves"),
        (f"executions/{id}?beside={id}", "role=region[name='After']"),
        ("executions?q=planted", "tbody"),
        ("sessions/chat", ".transcript"),
        ("agents/odd", ".code"),
        ("workspaces/site?file=page.txt", ".viewer"),
    ]:
        visit(route)
        expect(page.locator(place)).to_contain_text(HOSTILE)
        assert page.locator("#planted, main img").count() == 0
    page.get_by_role("link", name="page.html").click()
    card(page, "page.html").get_by_text("Its source").click()
    expect(card(page, "page.html")).to_contain_text(HOSTILE)
    page.get_by_label("Search its contents").fill("memo")
    page.keyboard.press("Enter")
    card(page, "Best passages").get_by_role("link", name="note").click()
    expect(card(page, "About it")).to_contain_text(f"memo {HOSTILE}")
    visit(f"executions/{id}")
    page.locator(".timeline [data-type=model] summary").click()
    page.get_by_text("The request as it was sent").click()
    expect(page.locator(".messages")).to_contain_text(HOSTILE)
    visit("inbox")
    expect(page.locator(".question")).to_contain_text("gnp\\u202e.exe")
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("() => { document.body.innerHTML = '<b>markup</b>' }")


def test_fields_fill_in_and_a_retry_shows_its_reason(api, world, page, visit):
    gate = world.gate()
    second = [chunk(reasoning_content="Pondering."), *pieces('{"summary": "Card dec'), gate]
    world.script(says({"summary": 5}), Reply([*second, *pieces('lined"}'), *end()]))
    id = api.create(input="x", output={"fields": {"summary": "str"}})
    visit(f"executions/{id}")
    expect(card(page, "Answer, so far").locator("dd")).to_have_text(["Card dec"])
    first, retry = page.locator(".timeline [data-type=model]").all()
    expect(first.locator(".reason")).to_contain_text("summary")
    retry.locator("summary").click()
    expect(retry).to_contain_text("Pondering.")
    gate.set()
    expect(card(page, "Answer").locator("dd").first).to_have_text("Card declined")


def test_a_graph_is_live_across_a_broken_stream_and_can_be_cancelled(api, page, visit):
    tasks = [
        {"id": "first", "wait": {"signal": "go"}},
        {"id": "second", "depends_on": ["first"], "wait": {"signal": "never"}},
    ]
    id = api.run(dag={"tasks": tasks})["id"]
    so_far = api.read(f"/v1/executions/{id}/events")["items"]
    cut_off = "".join(f"data: {json.dumps(event)}\n\n" for event in so_far) + 'data: {"id":'
    page.route("**/stream*", lambda route: route.fulfill(body=cut_off), times=1)
    visit(f"executions/{id}")
    expect(page.get_by_label("first: waiting")).to_be_visible()
    expect(page.get_by_label("second: not started")).to_be_visible()
    api.signal(id, "go")
    expect(page.get_by_label("first: completed")).to_be_visible()
    expect(page.get_by_label("second: waiting")).to_be_visible()
    expect(page.locator(".timeline [data-type=step]")).to_have_count(3)  # the DAG, and each once
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel").click()
    expect(page.get_by_label("second: cancelled")).to_be_visible()


def test_a_task_is_guided_and_shows_its_evidence(api, world, page, visit):
    cast, gate = Cast(world), world.gate()
    cast.answer = lambda scene: Reply([gate, *says("Ready.").frames])
    id = api.create(goal="Plan a rollback.", deliverables=["report.md"], strategy="taskboard")
    visit(f"executions/{id}")
    expect(page.locator(".lane", has_text="Done")).to_contain_text("Write it.")
    page.get_by_label("Tell the task").fill("Be brief.")
    button(page, "Send guidance").click()
    expect(page.get_by_label("Tell the task")).to_be_empty()
    gate.set()
    expect(card(page, "Guidance")).to_contain_text("Be brief.")
    expect(card(page, "Board")).to_contain_text("ended")
    card(page, "Criteria").locator(".chip").first.click()
    expect(card(page, "Evidence").locator("[open]")).to_contain_text("Roll back by restoring.")


def test_the_playground_sends_what_its_curl_says_and_usage_counts_it(api, world, page, visit):
    world.script(says("Hello."))
    with api.with_key("admin", tenant="new") as own:
        key = own.headers["authorization"].removeprefix("Bearer ")
    rig.sign_in(page, f"{api.base_url}/console/#/playground", key)
    page.get_by_label("Agent or flow").select_option(label="support (agent)")
    page.get_by_label("Input").fill("It's $HOME")
    with page.expect_request("**/v1/executions") as sent:
        button(page, "Run").click()
    expect(card(page, "Answer")).to_contain_text("Hello.")
    curled = json.loads(shlex.split(page.locator("pre").inner_text())[-1])
    assert curled == sent.value.post_data_json == {"agent": "support", "input": "It's $HOME"}

    visit("usage?by=model")
    expect(page.locator(".totals td")).to_have_text(["main", "1", "1", "10", "5", "$0.02"])
    visit("executions")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Search inputs").fill("absent")
    expect(page.get_by_text("Nothing matches.")).to_be_visible()


def test_a_wrong_key_is_refused_and_a_revoked_one_is_forgotten(api, server, page):
    page.goto(f"{server.url}/console")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("key")
    key = api.send_json("/v1/keys", name="night shift", scopes=["read"])
    rig.sign_in(page, page.url, key["key"])
    api.delete(f"/v1/keys/{key['id']}")
    page.goto(f"{server.url}/console/#/usage")
    expect(page.get_by_role("alert")).to_contain_text("night shift was signed out")
    assert page.evaluate("() => sessionStorage.length") == 0


def test_an_operator_signs_in_at_the_provider_and_is_named_in_the_audit_log(
    api, window, page, visit
):
    wait = {"kind": "approval", "prompt": "Pay?", "approvers": {"role": "finance"}}
    id = api.run(flow={"triggers": [{"when": "start", "steps": [{"wait": wait}]}]})["id"]
    with window.new_page() as own:
        own.goto(f"{api.base_url}/console/?code=stolen&state=anothers")
        expect(own.get_by_role("alert")).to_contain_text("not begun in this tab")
        own.goto(f"{api.base_url}/#/executions/{id}")
        button(own, "Use single sign-on").click()
        expect(own.locator(".question")).to_contain_text("needs the role finance")
        assert own.url == f"{api.base_url}/console/#/executions/{id}"
        button(own, "Approve").click()
        assert api.finish(id)["status"] == "completed"
    visit("audit")
    expect(page.locator("tbody tr").first).to_contain_text("operator@example.cominbox.approved")
    assert CLIENT["client_secret"] not in api.get("/console/sign-in").text
    guess = {"code": "a", "code_verifier": "b", "redirect_uri": "c"}
    assert "invalid_grant" in api.post("/console/sign-in", json=guess).json()["detail"]


def test_usage_draws_no_cost_chart_without_a_price(api, world, page):
    world.script(says("Hello."))
    with api.with_key("admin", tenant="thrifty") as own:
        own.run(model="free", input="Hi.")
        key = own.headers["authorization"].removeprefix("Bearer ")
    rig.sign_in(page, f"{api.base_url}/console/#/usage", key)
    expect(card(page, "Cost")).to_contain_text("No known prices")
    expect(page.locator(".chart")).to_have_count(1)


def test_the_reference_is_drawn_from_the_openapi_document(server, page):
    page.goto(f"{server.url}/docs")
    page.get_by_text("Create Execution").click()
    page.locator("summary", has_text="ExecutionRequest").click()
    expect(page.get_by_text("A stored agent: name, name@revision or name@label.")).to_be_visible()


def test_only_the_consoles_own_files_are_served(api):
    script = api.get("/console/main.js")
    again = api.get("/console/main.js", headers={"if-none-match": script.headers["etag"]})
    assert (script.status_code, again.status_code) == (200, 304)
    assert api.get("/console/%2e%2e/api/console.py").status_code == 404
