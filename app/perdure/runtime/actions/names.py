"""The names of an MCP server's tools: `SERVER__TOOL`, or all of them as `SERVER__*`."""

from collections.abc import Collection, Iterable

SEPARATOR = "__"
EVERY = "__*"


def server_of(action: str) -> str:
    return action.partition(SEPARATOR)[0]


def is_among(action: str, listed: Collection[str]) -> bool:
    return action in listed or (SEPARATOR in action and server_of(action) + EVERY in listed)


def expand_wildcards(listed: Collection[str], known: Iterable[str]) -> list[str]:
    if not any(name.endswith(EVERY) for name in listed):
        return list(listed)
    return [name for name in known if is_among(name, listed)]
