"""examples/chat in Chromium: two users, a reload, and a server that is killed."""

import json
import runpy
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from playwright.sync_api import expect

from perdure.core.documents import read_document
from tests.rig import ROOT, free_port, until
from tests.rig.browser import PROGRAM, chromium
from tests.rig.processes import KEY, environment
from tests.rig.world import Reply, calls, end, pieces, says

EXAMPLE = ROOT / "examples/chat"
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_backend_is_short():
    assert len((EXAMPLE / "backend.py").read_text().splitlines()) < 40


@pytest.fixture
def chat(spawn, world, package, tmp_path):
    """The example's server and backend, as run.py starts them."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    config = read_document((EXAMPLE / "perdure.yaml").read_bytes())
    config["models"] = {"main": world.model()}
    ledger = tmp_path / "refunds.jsonl"
    server = spawn(config, PYTHONPATH=EXAMPLE, CHAT_ORIGIN=origin, SHOP_LEDGER=ledger).start()
    key = runpy.run_path(str(EXAMPLE / "run.py"))["prepare"](server.url, KEY)
    variables = environment(
        PERDURE_URL=server.url, PERDURE_API_KEY=key, CHAT_CLIENT_DIR=package / "dist", no_proxy="*"
    )
    command = [sys.executable, "-m", "uvicorn", "backend:app", "--port", str(port)]

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(origin, trust_env=False).is_success

    with subprocess.Popen([*command, "--no-access-log"], cwd=EXAMPLE, env=variables) as backend:
        try:
            until(is_up, 60)
            yield server, origin, ledger
        finally:
            backend.kill()


class Person:
    """A browser of one user's own, which notes all text that its page ever shows."""

    def __init__(self, browser, origin, name):
        self.page = page = browser.new_context(viewport={"width": 1200, "height": 900}).new_page()
        self.shown, self.errors = [], []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.expose_function("note", lambda text: self.shown.append(text))
        page.add_init_script("""
            new MutationObserver(() => note(document.body?.textContent ?? ""))
              .observe(document, { subtree: true, childList: true, characterData: true });
        """)
        page.goto(origin)
        page.get_by_label("Your name").fill(name)
        self.click("Continue")
        self.chats = page.get_by_role("navigation").get_by_role("link")
        expect(page.get_by_text("How can we help?")).to_be_visible()

    def say(self, text):
        self.page.get_by_label("Message", exact=True).fill(text)
        self.page.keyboard.press("Enter")

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def sees(self, part, *texts):
        expect(self.page.locator(part)).to_have_text(list(texts))

    def has_seen(self, words):
        return any(words in text for text in self.shown)


def stalls(world, first, rest=""):
    gate = world.gate()
    return gate, Reply([*pieces(first), gate, *pieces(rest), *end()])


@pytest.mark.skipif(not PROGRAM, reason="chromium is not installed")
def test_two_users_chat_through_a_reload_and_a_killed_server(chat, world):
    server, origin, ledger = chat
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        ann, bob = Person(browser, origin, "ann"), Person(browser, origin, "bob")

        # The answer streams through a reload, with the guards on both sides, and cites its source.
        asked = "Are returns free? Call me on [phone number]."
        gate, reply = stalls(world, "Returns are free within 30 days. ", "Or ring 202-456-1414.")
        world.script(reply)
        ann.say("Are returns free? Call me on 202-456-1111.")
        ann.sees(".answer", "Returns are free within 30 days.")
        assert ann.has_seen("202-456-1111")
        expect(ann.chats).to_have_text([asked])
        ann.page.reload()
        ann.sees(".answer", "Returns are free within 30 days.")
        gate.set()
        cited = "Returns are free within 30 days. Or ring [phone number]."
        ann.sees(".answer", cited)
        ann.sees(".bubble", asked)
        ann.page.get_by_text("returns.md, line 3").click()
        expect(ann.page.get_by_text("Returns are free within 30 days of delivery.")).to_be_visible()
        assert "456-1111" not in world.requests[0].text
        assert not ann.has_seen("456-1414")

        # Her chat's address shows him nothing. He stops, regenerates, edits and rates.
        bob.page.goto(ann.page.url)
        world.script(stalls(world, "Let me think. ")[1], says(f"Second {MARKUP}"), says("Third."))
        bob.say(f"Zebra {MARKUP}")
        bob.sees(".answer", "Let me think.")
        bob.click("Stop")
        bob.sees(".state", "Stopped.")
        bob.click("Regenerate")
        bob.sees(".answer", f"Second {MARKUP}")
        bob.sees(".bubble", f"Zebra {MARKUP}")
        assert bob.page.locator("img").count() == 0
        bob.click("Edit")
        bob.page.get_by_label("New text").fill("Zebra lamps?")
        bob.click("Save")
        bob.sees(".answer", "Third.")
        assert "onerror" not in world.requests[-1].text
        bob.click("Bad answer")
        expect(bob.page.get_by_label("Bad answer")).to_have_attribute("aria-pressed", "true")
        [rated] = server.api.read("/v1/executions", feedback="negative")["items"]
        assert (rated["user"], rated["text"]) == ("bob", "Third.")

        # She is handed over, answers a question, and is asked to confirm a refund.
        world.script(
            calls(("transfer_to_billing", {})),
            calls(("list_invoices", {})),
            calls(("ask_user", {"question": "Which invoice?"})),
            calls(("refund_invoice", {"invoice": "INV-1042"})),
        )
        ann.say("I was charged twice.")
        ann.page.get_by_label("Your answer").fill("The later one.")
        ann.click("Answer")
        expect(ann.page.get_by_label("Confirmation")).to_contain_text("INV-1042")
        expect(ann.page.get_by_text("Handed over to Billing")).to_be_visible()

        # The server dies while she decides, and in the middle of his answer.
        world.script(stalls(world, "Lost words. ")[1], says("Found again."))
        bob.say("Zebra warranty?")
        bob.sees(".answer", "Third.", "Lost words.")
        server.kill()
        expect(bob.page.get_by_role("status")).to_contain_text("Reconnecting")
        server.start()
        bob.sees(".answer", "Third.", "Found again.")
        expect(bob.page.get_by_role("status")).to_be_hidden()
        ann.page.reload()
        world.script(says("It is refunded."))
        ann.click("Confirm")
        ann.sees(".answer", cited, "It is refunded.")
        ann.sees(".author", "AAssistant", "BBilling")
        [refund] = map(json.loads, ledger.read_text().splitlines())
        assert (refund["customer"], refund["invoice"]) == ("ann", "INV-1042")

        # Each has a history of their own.
        world.script(says("Two years."))
        bob.page.get_by_role("link", name="New chat").click()
        expect(bob.page.get_by_text("How can we help?")).to_be_visible()
        bob.say("Zebra again")
        bob.sees(".answer", "Two years.")
        expect(bob.chats).to_have_text(["Zebra again", "Zebra lamps?"])
        bob.chats.last.click()
        bob.sees(".bubble", "Zebra lamps?", "Zebra warranty?")
        expect(bob.page.get_by_label("Bad answer").first).to_have_attribute("aria-pressed", "true")
        expect(ann.chats).to_have_text([asked])

        for words in ("Call me", "Or ring", "INV-1042", "It is refunded"):
            assert (ann.has_seen(words), bob.has_seen(words)) == (True, False), words
        for words in ("Zebra", "Third.", "Found again"):
            assert (ann.has_seen(words), bob.has_seen(words)) == (False, True), words
        assert not ann.has_seen("not passed by the guards")
        assert ann.errors == bob.errors == []
