"""Finding out in a browser why a run went wrong, and mending it."""

import random
from difflib import SequenceMatcher

from playwright.sync_api import expect

from tests.console.locators import button, card, fits_its_screen
from tests.rig import samples, until
from tests.rig.cast import Cast
from tests.rig.flows import charge, flow, lookup
from tests.rig.world import Reply, calls, end, pieces, refuses, says


def configure(config, world):
    config["models"]["main"] |= {"price": {"input": 1000, "output": 2000}}
    config["models"]["strong"] = world.model("strong", price={"input": 10_000, "output": 20_000})


def store(api, name, **definition):
    assert api.put(f"/v1/agents/{name}", json=definition).is_success


def node(page, label):
    return page.get_by_role("group", name="Graph").get_by_label(label, exact=True)


def test_each_attempts_request_is_shown_as_it_was_sent(api, world, page, visit):
    world.script(says("EARLIER-ANSWER"), calls(("lookup", {"key": "a"})), refuses(400))
    api.run(input="x", session="s")
    request = {"system": "RULES", "actions": ["lookup"], "options": {"seed": 3}}
    id = api.run(input="y", session="s", **request)["id"]
    visit(f"executions/{id}")
    failed = page.locator(".timeline [data-type=model]").nth(1)
    failed.locator("summary").click()
    failed.get_by_text("The request as it was sent").click()
    sent = [message["content"] or "lookup" for message in world.requests[-1].body["messages"]]
    expect(failed.locator(".messages > li")).to_contain_text(sent)
    expect(failed).to_contain_text("ToolslookupOptionsseed3")
    page.get_by_text("Prompt and details").click()
    expect(card(page, "Input")).to_contain_text("RULES")
    expect(card(page, "Input").get_by_role("link")).to_have_count(0)  # it wrote to no workspace


def test_a_session_reads_as_a_conversation_with_its_feedback(api, world, page, visit):
    world.script(says("It ships today."), says("I cannot say."), says("Goodbye."))
    chat = {"session": "chat", "user": "a@b c"}
    api.run(input="Where is A7?", **chat)
    id = api.run(input="By which carrier?", **chat)["id"]
    api.send_json(f"/v1/executions/{id}/feedback", score=-1, comment="No help.")
    visit("executions?feedback=negative")
    page.get_by_role("link", name="By which carrier?").click()
    page.get_by_role("link", name="session chat").click()
    said = ["Where is A7?", "It ships today.", "By which carrier?", "I cannot say."]
    expect(page.locator(".conversation > li")).to_contain_text(said)
    expect(page.get_by_role("article").nth(1)).to_contain_text("rated downNo help.")
    api.run(input="Never mind.", replaces=id, **chat)
    expect(page.locator(".conversation > li")).to_contain_text(
        [*said[:2], "Never mind.", "Goodbye."]
    )
    expect(page.get_by_role("article")).to_have_count(2)


def test_a_search_goes_on_by_itself_past_an_empty_page(api, world, page, visit):
    world.script(calls(("lookup", {"key": "ORD-66602"})), says("ok"))
    api.run(input="The one that was meant", actions=["lookup"])
    later = api.run(flow=flow({"set": {"n": 1}}))["id"]
    visit("executions")
    empty = {"items": [], "next_cursor": later}
    page.route("**/search/executions?q=*", lambda route: route.fulfill(json=empty), times=1)
    page.get_by_label("Search inputs").fill("ORD-66602 ")
    expect(page.locator("tbody a")).to_have_text(["The one that was meant"])


def test_a_graph_agrees_with_a_failure_a_skip_and_a_retry(api, world, page, visit):
    world.results["charge"].extend([refuses(400)] * 3)
    steps = [
        lookup("a", id="first"),
        charge(1, id="optional", on_error="skip"),
        charge(2, id="handled", on_error=[{"set": {"n": 1}}]),
        {"match": "red", "cases": {"red": [charge(3, id="pay")], "blue": [lookup("b", id="rest")]}},
    ]
    id = api.run(flow=flow(*steps))["id"]
    page.route("**/graph", lambda route: route.fulfill(status=500), times=3)
    visit(f"executions/{id}")
    for label in ("first: completed", "optional: skipped", "handled: recovered", "pay: failed"):
        expect(node(page, label)).to_be_visible()
    expect(page.locator(".edge text")).to_contain_text(["red", "blue"])

    button(page, "Retry").click()
    button(page.get_by_role("dialog"), "Retry").click()
    after = page.get_by_role("region", name="After")
    expect(after.get_by_role("status")).to_have_text("completed")
    after.get_by_role("heading").get_by_role("link").click()
    for label in ("first: kept", "pay: completed", "rest: not started"):
        expect(node(page, label)).to_be_visible()
    page.get_by_role("link", name=id).click()
    expect(page.get_by_label("Forks and retries")).to_contain_text("Retried as")
    expect(button(page, "Retry")).to_have_count(0)


def test_a_graph_shows_the_item_that_failed_and_the_write_that_is_unknown(api, world, page, visit):
    fails = world.gate()
    world.always = lambda seen: Reply([fails], 400) if "BAD" in seen.text else Reply([world.gate()])
    each = {
        "for_each": ["BAD", "GOOD"],
        "steps": [{"id": "ask", "agent": {"input": "{{ value }}"}}],
    }
    id = api.create(flow=flow(each))
    until(lambda: len(world.requests) == 2)
    fails.set()
    api.finish(id)
    visit(f"executions/{id}")
    expect(node(page, "ask: failed")).to_be_visible()

    world.hold("charge")
    id = api.create(flow=flow(charge(7, id="pay")))
    until(lambda: world.acted["charge"])
    api.send_json(f"/v1/executions/{id}/cancel")
    visit(f"executions/{id}")
    expect(node(page, "pay: unknown")).to_be_visible()


def test_guidance_is_listed_while_it_waits_and_a_cancel_ends_the_board(api, world, page, visit):
    Cast(world, work=lambda scene: Reply([world.gate()]))
    id = api.create(goal="Plan a rollback.", deliverables=["report.md"], strategy="taskboard")
    visit(f"executions/{id}")
    expect(page.locator(".lane", has_text="Under way")).to_contain_text("running")
    page.get_by_label("Tell the task").fill("Be brief.")
    button(page, "Send guidance").click()
    expect(card(page, "Guidance").get_by_role("listitem")).to_contain_text("waiting")
    api.send_json(f"/v1/executions/{id}/cancel")
    expect(card(page, "Board")).to_contain_text("ended")
    expect(page.locator(".lane", has_text="Stopped")).to_contain_text("cancelled")


def test_a_long_answer_stays_where_it_was_scrolled_to(api, world, page, visit):
    gate = world.gate()
    world.script(Reply([*pieces("A line.\n" * 200, 800), gate, *pieces("THE END"), *end()]))
    visit(f"executions/{api.create(input='x')}")
    text = card(page, "Answer").locator(".prose")
    expect(text).to_contain_text("A line.\n" * 200)
    text.evaluate("(element) => element.scrollTop = 900")
    gate.set()
    expect(page.locator(".heading")).to_contain_text("completed")
    expect(text).to_contain_text("THE END")
    assert text.evaluate("(element) => element.scrollTop") == 900


def test_a_found_file_opens_at_its_hit(api, page, visit):
    folder = "contracts/2026/europe/suppliers/packaging/signed-originals/"
    log = "".join(f"entry {n}\n" for n in range(14_999)) + "Zürich walrus\n" + "entry\n" * 300
    files = {
        "log.txt": log.encode("utf-16"),
        "terms.pdf": samples.pdf("Nothing here.", "The penguin clause."),
        "ostrich.png": samples.save(samples.scan(""), "PNG"),
    }
    for name, content in files.items():
        assert api.put(f"/v1/workspaces/papers/files/{folder}{name}", content=content).is_success
    visit("workspaces/papers")
    for words, name, shown in [
        ("ostrich", "ostrich.png", "Download"),
        ("penguin", "terms.pdf", "The penguin clause."),
        ("walrus", "log.txt", "Zürich walrus"),
    ]:
        page.get_by_label("Search its contents").fill(words)
        page.keyboard.press("Enter")
        card(page, "Best passages").get_by_role("link", name=name).click()
        expect(page.locator(".viewer")).to_contain_text(shown)
    page.reload()
    expect(page.locator(".viewer mark")).to_be_in_viewport()
    expect(page.locator(".viewer").get_by_text("Zürich walrus")).to_have_attribute(
        "data-line", "15000"
    )
    expect(card(page, "Best passages")).to_contain_text("Zürich walrus")


def test_a_run_is_tried_on_another_revision_which_is_then_released(api, world, page, visit):
    world.always = lambda seen: says("Polite." if "kind" in seen.text else "Curt.")
    store(api, "clerk", system="You sell lamps.\nBe short.")
    id = api.run(agent="clerk", input="Hello")["id"]
    store(api, "clerk", system="You sell lamps.\nBe kind.")
    visit(f"executions/{id}")
    page.locator(".timeline [data-type=model] summary").click()
    button(page, "Fork from here").click()
    expect(page.get_by_role("dialog").get_by_label("From")).to_have_value("turn/1")
    page.get_by_label("Revision").select_option("clerk@2")
    page.get_by_label("Model").fill("strong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Before")).to_contain_text("Curt.")
    expect(page.get_by_role("region", name="After")).to_contain_text("Polite.")
    expect(page.locator("ins")).to_contain_text(["Be kind.", "strong"])
    assert world.requests[-1].body["model"] == "strong"

    visit("agents")
    page.get_by_role("link", name="clerk", exact=True).click()
    expect(page.locator("del, ins")).to_have_text(["- Be short.", "+ Be kind."])
    page.on("dialog", lambda dialog: dialog.accept())
    for revision in ("2", "1"):
        page.get_by_label("Label").fill("prod")
        card(page, "Release").get_by_label("Revision").select_option(revision)
        button(page, "Move the label").click()
        expect(page.get_by_role("cell", name=f"{revision} prod")).to_be_visible()
        assert api.read("/v1/agents/clerk@prod")["revision"] == int(revision)


def test_a_diff_has_both_sides_whole_and_keeps_what_they_share(page, visit):
    visit("agents")
    chance = random.Random(7)
    pairs = [[chance.choices("abc", k=chance.randrange(9)) for _ in "12"] for _ in range(300)]
    script = "async (pairs) => { const { diff } = await import('./lib/diff.js');"
    diffs = page.evaluate(f"{script} return pairs.map((pair) => diff(...pair)) }}", pairs)
    for (before, after), lines in zip(pairs, diffs, strict=True):
        assert [line for sign, line in lines if sign != "+"] == before
        assert [line for sign, line in lines if sign != "-"] == after
        shared = SequenceMatcher(None, before, after).get_matching_blocks()
        assert sum(sign == " " for sign, _ in lines) >= sum(block.size for block in shared)


def test_a_fork_that_would_repeat_a_write_asks_first(api, world, page, visit):
    visit(f"executions/{api.run(flow=flow(charge(7)))['id']}")
    button(page, "Fork").click()
    dialog = page.get_by_role("dialog")
    button(dialog, "Fork").click()
    expect(dialog.get_by_role("alert")).to_contain_text("charge")
    assert len(world.acted["charge"]) == 1
    dialog.get_by_label("Go ahead").check()
    button(dialog, "Fork").click()
    expect(page.get_by_role("region", name="After").get_by_role("status")).to_have_text("completed")
    assert len(world.acted["charge"]) == 2


def test_all_that_failed_are_counted_and_retried(api, world, page, visit):
    store(api, "unlucky")
    ids = [api.run(agent="unlucky", input="x")["id"] for _ in range(3)]
    other = api.run(input="x")["id"]
    world.always = lambda seen: says("ok")
    visit("executions")
    page.get_by_label("Agent").select_option("unlucky")
    held = []
    page.route("**/executions/retry", lambda route: held.append(route), times=1)
    with page.expect_request("**/executions/retry"):
        button(page, "Retry all that failed").click()
    page.get_by_label("takes its place").press("Control+Enter")  # before they are counted
    held[0].continue_()
    button(page, "Retry 3").click()
    expect(page.get_by_role("dialog")).to_contain_text("Retried 3 of 3.")
    assert [api.finish(api.settle(id)["retried_by"])["text"] for id in ids] == ["ok"] * 3
    assert api.settle(other)["retried_by"] is None


def test_usage_is_a_table_by_day_and_two_more_things(api, world, page, visit, make_key):
    world.always = lambda seen: says("ok")
    key = make_key("owner", "admin", tenant="counted")
    with api.with_key("admin", tenant="counted") as own:
        store(own, "support")
        own.run(agent="support", input="x", user="ann", model="strong")
        own.delete(f"/v1/executions/{own.run(agent='support', input='x', user='bob')['id']}")
        own.run(flow=flow({"agent": {"input": "x"}}))
    zone = {
        "timezoneId": "Asia/Calcutta"
    }  # half an hour off, and by an old name, as Chromium has it
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", zone)
    visit("usage", key)
    expect(card(page, "Cost").locator(".bar").last.locator("i")).to_have_count(2)
    expect(page.get_by_role("heading", name="By day and agent in Asia/")).to_be_visible()
    rows = page.locator(".breakdown tbody tr")
    expect(rows).to_contain_text(["support222010$0.22", "(inline flows)11105$0.02"])
    page.get_by_role("link", name="and user").click()
    expect(rows).to_have_count(3)
    page.get_by_role("link", name="and model").click()
    expect(rows.first).to_contain_text("supportstrongann11105$0.20")
    page.route("**/usage?*timezone=Asia*", lambda route: route.fulfill(status=422, json={}))
    page.reload()
    expect(page.get_by_role("heading", name="in UTC")).to_be_visible()
    expect(card(page, "Cost").locator(".bar").last.locator("i")).to_have_count(2)


def test_the_playground_remembers_and_a_delayed_run_says_when_it_starts(api, page, visit):
    visit("playground")
    page.get_by_label("Input").fill("Later, please.")
    page.get_by_label("Other fields").fill('{"start_in": 3600}')
    button(page, "Run").click()
    page.get_by_role("link", name="Open the execution").click()
    expect(page.get_by_role("heading", name="Execution")).to_be_visible()
    expect(card(page, "Waiting for")).to_contain_text("Its start")
    page.go_back()
    expect(page.get_by_label("Input")).to_have_value("Later, please.")
    expect(page.get_by_role("link", name="Open the execution")).to_be_visible()


def test_every_page_fits_a_phone(api, world, page, visit):
    world.always = lambda seen: says("y" * 300)
    store(api, "a" * 60, system="x" * 300)
    id = api.run(agent="a" * 60, input="x" * 300, session="s" * 60, user="u" * 60)["id"]
    page.set_viewport_size({"width": 360, "height": 700})
    routes = ["executions", f"executions/{id}", f"executions/{id}?beside={id}", "sessions"]
    routes += [f"sessions/{'s' * 60}?user={'u' * 60}", "agents", f"agents/{'a' * 60}"]
    for route in [*routes, "usage?then=user", "playground"]:
        visit(route)
        expect(page.get_by_role("heading", level=1)).to_be_focused()
        expect(page.get_by_role("alert")).to_have_count(0)
        assert fits_its_screen(page), route
        page.locator("h1").evaluate("(h1) => h1.remove()")  # so that the next page's is awaited
