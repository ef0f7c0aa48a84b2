"""The names of an MCP server's tools: `SERVER__TOOL`, or all of them as `SERVER__*`."""

from collections.abc import Collection, Iterable

SEPARATOR = "__"
WILDCARD = "__*"


def get_server_name(action: str) -> str:
    """Return the name of the MCP server that an action belongs to."""
    return action.partition(SEPARATOR)[0]


def is_among(action: str, listed: Collection[str]) -> bool:
    """Tell whether the action is listed, by its name or by its server's wildcard."""
    return action in listed or (
        SEPARATOR in action and get_server_name(action) + WILDCARD in listed
    )


def expand_wildcards(listed: Collection[str], known: Iterable[str]) -> list[str]:
    """Return the listed names, with each wildcard replaced by the known names that it covers."""
    if not any(name.endswith(WILDCARD) for name in listed):
        return list(listed)
    return [name for name in known if is_among(name, listed)]
