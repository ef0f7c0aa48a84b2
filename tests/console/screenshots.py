"""Seed a server with a shop's backlog, and take the manual's pictures of the console."""

import argparse
import io
from contextlib import ExitStack
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.console import shop
from tests.rig import browser as rig
from tests.rig.processes import KEY, Process
from tests.rig.storage import Cluster
from tests.rig.world import World

MANUAL = Path(__file__).parents[2] / "docs" / "reference"
SCREENS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 390, "height": 800}}
SETTLING_MS = 1000


def edit(page):
    page.get_by_role("button", name="Edit", exact=True).click()


def review_all(page):
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="or all").click()


def open_request(page):
    page.locator(".timeline [data-type=model] summary").last.click()
    page.get_by_text("The request as it was sent").click()
    page.locator(".messages").scroll_into_view_if_needed()


def press(name):
    return lambda page: page.get_by_role("button", name=name, exact=True).click()


def open_hit(page):
    page.locator(".hits a").first.click()


SCENES = {
    "inbox": ("inbox/{refund}", None),
    "list": ("inbox", None),
    "edit": ("inbox/{replacement}", edit),
    "unknown": ("inbox/{unknown}?view=unknown", None),
    "bulk": ("inbox", review_all),
    "history": ("inbox?view=history", None),
    "execution": ("executions/{execution}", None),
    "request": ("executions/{curt}", open_request),
    "fork": ("executions/{curt}", press("Fork")),
    "comparison": ("executions/{fork}?beside={curt}", None),
    "flow": ("executions/{flow}", None),
    "task": ("executions/{task}", None),
    "executions": ("executions", None),
    "retry": ("executions", press("Retry all that failed")),
    "sessions": ("sessions", None),
    "session": ("sessions/help?user=customer-3310", None),
    "agents": ("agents", None),
    "agent": ("agents/advisor", None),
    "workspace": ("workspaces/handbook?q=damaged", open_hit),
    "playground": ("playground", None),
    "usage": ("usage?then=model", None),
    "audit": ("audit", None),
}
"""By name: an address, and what to do there."""
IN_THE_MANUAL = ("inbox", "comparison")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="take every scene, into FOLDER")
    parser.add_argument("--stay", action="store_true", help="keep the server up, to look around")
    options = parser.parse_args()
    with ExitStack() as stack:
        cluster, world = Cluster(), World()
        stack.callback(cluster.close)
        stack.callback(world.close)
        shop.configure(config := world.config(), world)
        server = Process(config, cluster.new_database())
        stack.callback(server.remove)
        key, ids = shop.seed(server.start().api, world)
        ids |= shop.seed_history(server.api, world)
        if options.stay:
            input(f"Sign in at {server.url}/console/ with {KEY}, and press Enter when done.")
            return
        browser = stack.enter_context(rig.chromium())
        for name, screen, theme, path in list_pictures(options.all):
            route, act = SCENES[name]
            with browser.new_context(viewport=SCREENS[screen], color_scheme=theme) as window:
                page = window.new_page()
                page.on("pageerror", lambda error: print(error.stack))
                url = f"{server.url}/console/#/{route.format(**ids)}"
                rig.sign_in(page, url, KEY if name in ("audit", "agent") else key)
                if act:
                    act(page)
                page.wait_for_timeout(SETTLING_MS)
                expect(page.locator("button[aria-disabled]")).to_have_count(0)
                picture = Image.open(io.BytesIO(page.screenshot()))
                picture.convert("RGB").quantize().save(path, optimize=True)
                print(path)


def list_pictures(folder):
    if not folder:
        return [
            (name, "desktop", "light", MANUAL / f"console-{name}.png") for name in IN_THE_MANUAL
        ]
    looks = [("desktop", "light"), ("phone", "dark")]
    return [
        (name, *look, folder / f"{name}-{'-'.join(look)}.png") for name in SCENES for look in looks
    ]


if __name__ == "__main__":
    main()
