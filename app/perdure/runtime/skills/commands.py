"""The commands that a skill's `allowed-tools` confines its shell to, as in `Bash(git:*)`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from shlex import split

_SHELL = re.compile(r"(?<![\w(])(?:bash|shell)(?:\s*\(([^()]*)\)|(?![\w(]))", re.I)


def find_shell_patterns(allowed_tools: str) -> list[str] | None:
    """Return the shell's patterns, or None if it may run anything."""
    listed = [found[1] or "*" for found in _SHELL.finditer(allowed_tools)]
    patterns = [pattern.strip() for entry in listed for pattern in entry.split(",")]
    return None if "*" in patterns else patterns


def is_allowed(words: Sequence[str], patterns: Sequence[str]) -> bool:
    """Return whether a command matches a pattern, word by word.

    A last `:*` or ` *` takes any further words, and `*` any characters.
    """
    if words and "=" in words[0]:  # `env` would set a variable, and run the next word
        return False
    for pattern in patterns:
        start = pattern.removesuffix(":*").removesuffix(" *")
        with suppress(ValueError):  # a pattern with an unclosed quote allows nothing
            wanted = [re.sub(r"([?\[])", r"[\1]", word) for word in split(start)]
            given = words[: len(wanted)] if pattern.endswith("*") else words
            if wanted and len(given) == len(wanted) and all(map(fnmatchcase, given, wanted)):
                return True
    return False
