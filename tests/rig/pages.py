"""The examples in the docs."""

import re

from tests.rig import ROOT

PRINTED_URL = "http://127.0.0.1:8420"


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language} example"
    return found


def named_files(page):
    """The examples whose first line is a comment with a file's name, by that name."""
    blocks = re.findall(r"^```\w+\n(# (\w+\.\w+)\n.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return {name: text for text, name in blocks}
