"""Characters that look like a space or like nothing, which come along when people paste text."""

import re
import unicodedata

INVISIBLE = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_LOOKALIKE = "[\xa0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
_MISPLACED = re.compile(
    rf"(?:^[ \t]*(?:- ?)?|[:,] ?)({_LOOKALIKE})|({_LOOKALIKE})(?::|\Z)", re.MULTILINE
)


def trim(text: str) -> str:
    """Return a search's text without the spaces and the invisible marks around it."""
    return text.strip("".join(c for c in set(text) if c.isspace() or INVISIBLE.match(c)))


def explain_odd_space(text: str, subject: str = "it") -> str:
    """Return a clause for an error, if such a character is beside a key or a dash, or else ""."""
    if text.isascii() or not (found := _MISPLACED.search(text)):
        return ""
    character = found[1] or found[2]
    return (
        f"; {subject} has a {unicodedata.name(character).lower()} "
        f"(U+{ord(character):04X}), where YAML needs a plain space"
    )
