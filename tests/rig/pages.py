"""The examples in the docs."""

import re

from tests.rig import ROOT


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language} example"
    return found
