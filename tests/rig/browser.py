"""A real Chromium that can reach nothing but 127.0.0.1."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from perdure.integrations.tools.web.chromium import _FLAGS

PROGRAM = shutil.which("chromium")
_FOR_DUMPING = ("--headless", "--dump-dom", "--virtual-time", "--timeout", "--proxy", "--blink")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=PROGRAM,
            args=[flag for flag in _FLAGS if not flag.startswith(_FOR_DUMPING)],
            chromium_sandbox=os.geteuid() != 0,  # it will not start as root with one
        )
        try:
            yield browser
        finally:
            browser.close()


def sign_in(page, url, key):
    page.goto(url)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("navigation", name="Sections").wait_for()
