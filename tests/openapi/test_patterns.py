"""What the API's patterns cost a server that is at rest."""

import re
from pathlib import Path

DOCUMENT = Path(__file__).parents[2] / "openapi" / "openapi.json"
COUNTED_UNICODE = re.compile(r"(\\\\[wWdS]|\[\^[^]]*]|\[[^]]*\\\\[wWdS][^]]*])\{\d*,?\d\d")


def test_no_pattern_counts_a_unicode_class():
    """Pydantic compiles a copy of the class for each count, so `\\w{1,100}` keeps 8 MB."""
    patterns = re.findall(r'"pattern": "(.*)"', DOCUMENT.read_text())
    assert patterns
    assert list(filter(COUNTED_UNICODE.search, patterns)) == []
