"""The values in Excel's cells, unrounded, with the signs and units that their formats add."""

import re
from datetime import datetime, time, timedelta
from functools import cache

_TOKEN = re.compile(
    r'(?P<digits>(?i:general)|[0#?.,%@]+|[Ee][+-])|"(?P<quoted>[^"]*)"|\\(?P<escaped>.)'
    r"|\[\$(?P<currency>[^\]-]*)[^\]]*]|\[[^\]]*]|[_*].|(?P<plain>.)"
)
_SCALED = re.compile(r"[0#?],+(?![0#?,])|\[[<>=]")
"""A format that shows thousands or millions, or whose unit depends on the value."""


def format_value(value: object, number_format: str) -> str:
    """Write a cell's value. A date is written as in ISO 8601, which no reader can mistake."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    before, mask, after = _split_format(number_format)
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    if "%" in mask:
        text = f"{value * 100:.13g}%"
    elif not mask.strip("0- ") and text.isdecimal() and len(text) <= mask.count("0"):
        text = mask.replace("0", "{}").format(*text.zfill(mask.count("0")))
    return f"{before}{text}{after}"


@cache
def _split_format(number_format: str) -> tuple[str, str, str]:
    """Split a format into the text before the digits, their mask, and the text after them."""
    before = mask = after = ""
    for token in _TOKEN.finditer(number_format):
        if token[0] == ";":  # the forms for negative numbers, zero and text follow
            break
        literal = token[token.lastgroup] if token.lastgroup else ""
        if token["digits"]:
            mask, after = mask + after + literal, ""
        elif mask:
            after += literal
        else:
            before += literal
    if not mask or _SCALED.search(number_format) or before.rstrip(".")[-1:].isdecimal():
        return "", mask, ""
    return before.lstrip("+-( "), mask, after.rstrip(") ")
