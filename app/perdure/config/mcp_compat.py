"""MCP servers as other clients spell them: Claude, Cursor, Cline, Roo and VS Code."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from perdure.core.codec import Json
from perdure.core.spaces import explain_odd_space

_SECTIONS = ("mcp_servers", "mcpServers", "servers")
_BESIDE_THEM = ("inputs", "globalShortcut", "preferences")
_OF_OTHER_CLIENTS = {
    *("autoApprove", "alwaysAllow", "trust", "watchPaths", "dev"),
    *("name", "description", "icon", "version", "gallery"),
}
_KEYS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "transport": "type",
    "transportType": "type",
    "disabledTools": "disabled_tools",
    "excludeTools": "disabled_tools",
}
_TRANSPORTS = {"streamablehttp": "http", "local": "stdio"}
_VARIABLE = re.compile(
    r"\$\{(?:env:(?P<named>\w+)|(?P<bare>[A-Z][A-Z0-9_]*)(?::-(?P<default>[^}]*))?"
    r"|(?P<folder>workspaceFolder|userHome)|(?P<input>input:[^}]*))\}"
)


def gather_servers(
    sections: dict[str, Json], environment: Mapping[str, str], folder: Path
) -> dict[str, Json]:
    """Move the enabled servers under `mcp_servers`, their variables written as `${ENV.NAME}`."""
    servers: dict[str, Json] = {}
    for section in _SECTIONS:
        for name, entry in _read_entries(section, sections.get(section, {})).items():
            if name in servers:
                raise ValueError(f"{section}: the server {name!r} is defined twice")
            if not isinstance(entry, dict):
                hint = explain_odd_space(str(entry))
                raise ValueError(f"{section}.{name}: give a command or a url, in a mapping{hint}")
            if entry.get("disabled") is not True:
                servers[name] = _Variables(name, entry, environment, folder).rewrite(entry)
    others = {k: v for k, v in sections.items() if k not in (*_SECTIONS, *_BESIDE_THEM)}
    return others | {"mcp_servers": servers}


def normalize_server(entry: Json) -> Json:
    """Return one server's entry with Perdure's keys."""
    if not isinstance(entry, dict):
        return entry
    if "envFile" in entry:
        raise ValueError("envFile is not read. List its variables under env, as ${ENV.NAME}")
    own = {_KEYS.get(k, k): v for k, v in entry.items() if k not in _OF_OTHER_CLIENTS}
    own = {k: v for k, v in own.items() if v is not None or k not in ("args", "env", "headers")}
    path = str(own.get("url")).partition("?")[0].rstrip("/")
    usual = "stdio"
    if "url" in own:
        usual = "sse" if path.endswith("/sse") else "http"
    named = re.sub(r"[-_]", "", str(own.get("type") or usual)).lower()
    return own | {"type": _TRANSPORTS.get(named, named)}


def _read_entries(section: str, given: Json) -> dict[str, Json]:
    """Return a section's servers. A client's whole file may have been pasted under the section."""
    if isinstance(given, dict) and given.keys() <= {*_SECTIONS, *_BESIDE_THEM}:
        given = next((given[name] for name in _SECTIONS if name in given), given)
    if not isinstance(given, dict):
        hint = explain_odd_space(str(given))
        raise ValueError(f"{section}: give a mapping from names to servers{hint}")
    return given


class _Variables:
    def __init__(
        self, server: str, entry: dict[str, Json], environment: Mapping[str, str], folder: Path
    ) -> None:
        self._server = server
        self._environment = environment
        self._folder = folder
        self._own_env = entry["env"] if isinstance(entry.get("env"), dict) else {}

    def rewrite(self, value: Json, left: Collection[str] = ()) -> Json:
        """Rewrite other clients' variables.

        In `args`, a name from the entry's own `env` is left for the program to fill in.
        """
        if isinstance(value, dict):
            return {
                key: self.rewrite(child, self._own_env if key == "args" else ())
                for key, child in value.items()
            }
        if isinstance(value, list):
            return [self.rewrite(child, left) for child in value]
        if not isinstance(value, str):
            return value
        return _VARIABLE.sub(lambda m: m[0] if m["bare"] in left else self._translate(m), value)

    def _translate(self, match: re.Match[str]) -> str:
        if match["input"]:
            raise ValueError(
                f"mcp_servers.{self._server}: nobody can be asked for {match[0]}. "
                "Set an environment variable, and write ${ENV.NAME}"
            )
        if match["folder"]:
            return str(Path.home() if match["folder"] == "userHome" else self._folder)
        name = match["named"] or match["bare"]
        if match["default"] is not None and not self._environment.get(name):
            return match["default"]
        return f"${{ENV.{name}}}"
