"""The inbox in a browser: a click decides what the operator was looking at, and nothing else."""

import pytest
from playwright.sync_api import expect

from tests.console import shop
from tests.console.locators import button, card, centre, fits_its_screen
from tests.features.inbox.test_team import ASKS, judge_ticket, over
from tests.rig import browser as rig
from tests.rig import until
from tests.rig.flows import charge, flow
from tests.rig.processes import Api
from tests.rig.world import HANG_UP, calls, says

TOO_LATE = "Your decision was not applied"


def configure(config, world):
    config["actions"]["refund"] |= {"title": "Refund {{ arguments.amount }}"}
    replacement = shop.Replacement.model_json_schema()
    config["actions"]["replace"] = world.action(
        "replace", {}, parameters=replacement, approval="always"
    )
    config["policy"] = [over(1000) | {"reason": "Use a bank transfer."}]


def ask_for_refunds(api, *amounts):
    refund = {"action": "refund", "arguments": {"amount": "{{ value }}"}}
    id = api.run(input=amounts, flow=flow({"for_each": "{{ input }}", "steps": [refund]}))["id"]
    return id, {item["arguments"]["amount"]: item["id"] for item in api.pending(id)}


def ask(api, **wait):
    return api.pending(api.run(flow=flow({"wait": wait}))["id"])[0]["id"]


def shown(page):
    return page.locator(".question")


def rows(page):
    return page.get_by_role("list", name="Items").get_by_role("link")


@pytest.fixture(scope="module")
def backlog(server):
    """The keys of two operators, in a tenant of its own with 1,000 approvals."""
    keys = [
        server.api.send_json("/v1/keys", name=name, scopes=["admin"], tenant="busy")["key"]
        for name in ("day shift", "night shift")
    ]
    arguments = {"order": "ORD-{{ value }}-X", "amount": 2}
    wait = {"wait": {"kind": "approval", "prompt": "Credit {{ value }}?", "arguments": arguments}}
    each = flow({"for_each": "{{ input }}", "concurrency": 100, "steps": [wait]})
    with Api(server.url, keys[0]) as own:
        for first in range(0, 1000, 100):
            own.run(input=list(range(first, first + 100)), flow=each)
        until(lambda: own.read("/v1/inbox", limit=1)["total"] == 1000)
        yield own, keys


def test_two_operators_race_among_a_thousand_items(backlog, server, open_tab):
    own, keys = backlog
    day, night = open_tab(), open_tab()
    night.route("**/inbox/stream", lambda route: None)  # so it hears nothing before it clicks
    rig.sign_in(day, f"{server.url}/console/#/inbox", keys[0])
    expect(day.locator(".tally")).to_have_text("1,000")
    button(day, "Next page").click()
    expect(day.get_by_text("1,000 items · page 2")).to_be_visible()
    title, following = (rows(day).nth(n).locator("strong").inner_text() for n in (19, 20))
    rows(day).nth(19).click()
    rig.sign_in(night, day.url, keys[1])
    expect(shown(night)).to_contain_text(title)

    spot = centre(button(day, "Approve"))
    button(day, "Approve").click()
    expect(shown(day)).to_contain_text("Approved by day shift")
    button(night, "Approve").click()
    expect(shown(night)).to_contain_text("Approved by day shift")
    expect(shown(night)).to_contain_text(TOO_LATE)
    expect(shown(day)).not_to_contain_text(TOO_LATE)
    expect(rows(day).nth(19)).to_contain_text([f"{title}Approved by day shift"])

    expect(button(day, "Next item")).to_be_enabled()
    day.mouse.click(*spot)
    expect(shown(day)).to_contain_text(following)
    day.mouse.click(*spot, click_count=2)
    expect(day.locator(".tally")).to_have_text("999")
    assert [item["prompt"] for item in own.read("/v1/inbox", order="resolved")["items"]] == [title]


def test_items_are_found_and_decided_together_after_their_sum_is_shown(backlog, page, visit):
    own, keys = backlog
    visit("inbox", keys[0])
    page.get_by_label("Search arguments").fill(" ord-925-x ")
    expect(rows(page)).to_contain_text(["Credit 925?"])
    expect(rows(page)).to_have_count(1)
    page.get_by_label("Search arguments").fill("ORD-8")
    expect(page.get_by_text("111 items")).to_be_visible()
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="or all 111").click()
    expect(page.get_by_role("dialog")).to_contain_text("amount 222")
    [taken] = own.read("/v1/inbox", q="ORD-899-")["items"]
    own.send_json(f"/v1/inbox/{taken['id']}/deny")
    button(page, "Approve 111").click()
    expect(page.get_by_role("dialog")).to_contain_text("Approved 110 items.")
    expect(page.get_by_role("dialog")).to_contain_text("Credit 899? This item is already denied")
    assert own.read("/v1/inbox", q="ORD-8", status="approved")["total"] == 110


def test_the_place_and_a_half_made_edit_are_kept(api, world, page, visit):
    _, items = ask_for_refunds(api, 100, 200, 500)
    visit(f"inbox/{items[500]}")
    button(page, "Edit").click()
    page.get_by_label("amount").fill("50")
    rows(page).filter(has_text="Refund 500").click()
    expect(page.get_by_label("amount")).to_have_value("50")
    page.get_by_role("link", name="Open the execution").click()
    expect(card(page, "Timeline")).to_be_visible()
    page.go_back()
    expect(shown(page)).to_have_count(1)
    page.reload()
    expect(page.get_by_label("amount")).to_have_value("50")
    rows(page).filter(has_text="Refund 500").focus()
    page.keyboard.press("Tab")
    expect(page.get_by_label("amount")).to_be_focused()
    page.keyboard.press("Enter")
    until(lambda: world.arguments("refund") == [{"amount": 50}])


def test_an_item_that_someone_else_resolves_is_not_replaced_by_the_next(api, world, page, visit):
    id, _ = ask_for_refunds(api, 110, 990)
    visit(f"executions/{id}")
    expect(button(page, "Approve")).to_have_count(2)
    first, second = shown(page).all()
    expect(button(first, "Approve")).to_be_enabled()
    spot, below = centre(button(first, "Approve")), second.bounding_box()
    api.decide(id, "deny", reason="It was refunded before.")
    expect(first).to_contain_text("Denied by admin")
    expect(first).to_contain_text("It was refunded before.")
    assert second.bounding_box()["y"] >= below["y"]
    page.mouse.click(*spot)
    assert not world.acted["refund"]


def test_each_way_of_ending_is_told_apart(api, page, visit):
    id = ask(api, kind="approval", prompt="Ship it?")
    visit(f"inbox/{id}")
    page.get_by_label("Reason to deny").fill("Not ye")
    api.send_json(f"/v1/executions/{api.read(f'/v1/inbox/{id}')['execution_id']}/cancel")
    expect(shown(page)).to_contain_text("Withdrawn")

    visit(f"inbox/{ask(api, kind='approval', prompt='Lost?')}")
    expect(shown(page)).to_contain_text("Lost?")
    page.route("**/approve", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Approve").click()
    expect(shown(page)).to_contain_text("No reply came to your decision")
    expect(shown(page)).to_contain_text("Approved by admin")

    [item] = api.pending(api.run(flow=flow({"action": "urgent", "arguments": {"amount": 1}}))["id"])
    visit(f"inbox/{item['id']}")
    expect(shown(page)).to_contain_text("Nobody answered in time.")
    page.get_by_role("link", name="History").click()
    expect(rows(page)).to_contain_text(["Expired", "Approved by admin", "Withdrawn"])


def test_an_item_shows_its_own_branch_and_its_conversation(api, world, page, visit):
    world.always = judge_ticket
    each = flow({"for_each": "{{ input }}", "steps": [ASKS]})
    api.run(input=["TICKET-A", "TICKET-B"], flow=each)
    world.script(says("Shall I refund it?"), calls(("refund", {"amount": 7})))
    for words in ("It came broken.", "yes please"):
        api.run(input=words, session="chat", user="ann", actions=["refund"])
    visit("inbox")
    context = card(page, "What led to it")
    for amount, own, other in ((900, "doubtful", "safe"), (120, "safe", "doubtful")):
        rows(page).filter(has_text=f"Refund {amount}").click()
        expect(context).to_contain_text(f"It looks {own}.")
        expect(context).not_to_contain_text(other)
    rows(page).filter(has_text="Refund 7").click()
    said = ["annIt came broken.", "Shall I refund it?", "annyes please"]
    expect(context.get_by_role("listitem")).to_contain_text(said)


def test_a_forbidden_edit_is_refused_in_its_form_and_audit_finds_the_one_made(api, page, visit):
    _, items = ask_for_refunds(api, 400)
    visit(f"inbox/{items[400]}")
    button(page, "Edit").click()
    page.get_by_label("amount").fill("1400")
    button(page, "Approve with edits").click()
    expect(shown(page).get_by_role("alert")).to_contain_text("Use a bank transfer.")
    page.get_by_label("amount").fill("437")
    button(page, "Approve with edits").click()
    expect(shown(page)).to_contain_text("Approved with edits by admin")

    page.set_viewport_size({"width": 360, "height": 700})
    visit("audit")
    page.get_by_label("Search changes").fill("Refund 437")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("Refund 437amount 437edited from amount 400")
    assert fits_its_screen(page)


def test_an_unknown_outcome_explains_its_choices_and_takes_plain_words(api, world, page, visit):
    visit("inbox")
    world.results["charge"].append(HANG_UP)
    id = api.run(dag={"tasks": [{"id": "a"} | charge(1)]})["id"]
    expect(page.get_by_role("link", name="Unknown outcomes")).to_contain_text("1")
    visit(f"executions/{id}")
    expect(page.get_by_role("radio", name="Send it again Not before")).to_be_disabled()
    expect(button(page, "Deny")).to_have_count(0)
    page.get_by_role("radio", name="It did happen").check()
    page.get_by_label("What it gave").fill("Receipt 7, by phone")
    button(page, "Confirm").click()
    assert api.finish(id)["data"] == {"a": "Receipt 7, by phone"}


def test_a_late_success_appears_and_rules_out_failed(api, world, page, visit):
    gate = world.hold("charge")
    id = api.create(flow=flow(charge(7)))
    until(lambda: world.acted["charge"])
    api.send_json(f"/v1/executions/{id}/cancel")
    visit("inbox")
    page.get_by_role("radio", name="It did not happen").check()
    gate.set()
    expect(shown(page)).to_contain_text("Its result came late: the call succeeded.")
    expect(page.get_by_role("radio", name="It did not happen")).to_be_disabled()
    page.get_by_role("radio", name="It did happen").check()
    button(page, "Confirm").click()
    expect(shown(page)).to_contain_text("Marked as done by admin")


def test_a_form_has_controls_for_what_pydantic_writes(api, world, page, visit):
    given = {"order": "A7", "address": {"lines": "Gate 2\nLeipzig"}, "articles": ["LAMP"]}
    api.run(flow=flow({"action": "replace", "arguments": given | {"billing": None}}))
    visit("inbox")
    button(page, "Edit").click()
    expect(page.get_by_label("Lines")).to_have_value("Gate 2\nLeipzig")
    expect(page.get_by_label("Country")).to_have_accessible_description(
        "Optional. The default is DE."
    )
    page.get_by_role("checkbox", name="billing").check()
    page.get_by_label("Lines").last.fill("Box 1\nLyon")
    button(page, "Add to Articles").click()
    page.get_by_role("textbox", name="Articles 2").fill("BULB")
    button(page, "Approve with edits").click()
    edits = {"billing": {"lines": "Box 1\nLyon"}, "articles": ["LAMP", "BULB"]}
    assert until(lambda: world.arguments("replace")) == [given | edits]


def test_the_inbox_works_by_keyboard_on_a_phone(api, page, visit):
    schema = {"properties": {"size": {"enum": ["S", "M"]}, "note": {"type": "string"}}}
    question = ask(api, kind="clarification", prompt="Which size?", response_schema=schema)
    approval = ask(api, kind="approval", prompt="Ship it?", arguments={"to": "x" * 300})
    page.set_viewport_size({"width": 360, "height": 700})
    visit("inbox")
    expect(rows(page)).to_have_count(2)
    page.keyboard.press("j")
    expect(page.get_by_role("heading", name="Which size?")).to_be_focused()
    expect(shown(page)).to_contain_text("Denying fails this step.")
    for key in ("Tab", "M", "Tab", "j", "k", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(button(page, "Next item")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Ship it?")).to_be_focused()
    assert fits_its_screen(page)
    for key in ("Tab", "Tab", "N", "o", "Enter"):
        page.keyboard.press(key)
    expect(shown(page)).to_contain_text("Denied by admin")
    assert api.read(f"/v1/inbox/{question}")["value"] == {"size": "M", "note": "jk"}
    assert api.read(f"/v1/inbox/{approval}")["reason"] == "No"


def test_a_key_is_offered_only_what_it_may_do(api, page, visit, make_key):
    id, _ = ask_for_refunds(api, 5)
    sections = page.get_by_role("navigation", name="Sections").get_by_role("link")
    visit(f"executions/{id}", make_key("auditor", "read"))
    expect(page.get_by_label("Signed in as")).to_contain_text("auditordefault · read")
    expect(shown(page)).to_contain_text("This key can only look.")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    expect(
        sections.filter(has_text="Playground").or_(sections.filter(has_text="Audit"))
    ).to_have_count(0)

    button(page, "Sign out").click()
    rig.sign_in(page, page.url, make_key("approver", "approve"))
    expect(page.get_by_text("It needs the scope read.")).to_be_visible()
    expect(sections).to_have_count(1)
    sections.click()
    button(page, "Approve").click()
    button(page, "Next item").click()
    expect(page.get_by_text("That was the last item.")).to_be_visible()
    button(page, "Sign out").click()
    rig.sign_in(page, page.url.partition("/in_")[0], make_key("other", "admin", tenant="other"))
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert "last item" not in page.locator("body").text_content()


def test_ten_tabs_stay_live_and_can_cancel(api, server, open_tab, make_key):
    key, tabs = make_key("operator", "read", "run"), {}
    for _ in range(10):
        id = api.run(flow=flow({"wait": {"signal": "go"}}))["id"]
        tabs[id] = open_tab()
        rig.sign_in(tabs[id], f"{server.url}/console/#/executions/{id}", key)
    (first, oldest), *_, (last, newest) = tabs.items()
    newest.on("dialog", lambda dialog: dialog.accept())
    button(newest, "Cancel").click()
    expect(newest.locator(".heading")).to_contain_text("cancelled")
    assert api.finish(last)["status"] == "cancelled"
    api.signal(first, "go")
    expect(oldest.locator(".heading")).to_contain_text("completed")
    ask(api, kind="approval")
    expect(oldest.locator(".tally")).to_have_text("1")


def test_the_console_comes_back_after_an_outage_at_any_moment(api, server, page, visit):
    page.route("**/pages/usage.js", lambda route: route.abort(), times=1)
    page.route("**/keys/current", lambda route: route.fulfill(status=502), times=1)
    visit("executions")
    expect(page.get_by_role("heading", name="Executions")).to_be_visible()
    server.kill()
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_text("Reconnecting to the server")).to_be_visible()
    server.start()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    ask(api, kind="approval", prompt="Still there?")
    expect(shown(page)).to_contain_text("Still there?")
    expect(page.get_by_text("Reconnecting to the server")).to_be_hidden()
