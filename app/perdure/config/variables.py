"""Filling the configuration's values in from the environment."""

import logging
import re
from collections.abc import Collection, Mapping

from perdure.core.codec import Json
from perdure.core.paths import Segments, format_path

logger = logging.getLogger(__name__)

MAX_SEARCHED_CHARS = 200
_NAME = r"[A-Za-z_]\w*"
_OWN = re.compile(r"\$\{ENV\.(?P<own>\w+)\}")
_OTHERS = (
    rf"\$\{{(?:(?i:env)[.:])?(?P<braced>{_NAME})(?::-(?P<default>[^}}]*))?\}}",
    rf"\$?\{{\{{ *(?i:env)\.(?P<doubled>{_NAME}) *\}}\}}",
    rf"\{{env:(?P<prefixed>{_NAME})\}}",
    rf"\$env:(?P<powershell>{_NAME})",
    rf"^os\.environ/(?P<litellm>{_NAME})$",
    # These two also occur within passwords and escaped URLs, so each must be a whole word.
    r"(?<![^\s=:/@])\$(?P<shell>[A-Z_][A-Z0-9_]+)(?![^\s:/@&?.])",
    r"(?<![^\s=:/@])%(?![0-9A-F]{2}%)(?P<windows>[A-Z_][A-Z0-9_]+)%(?![^\s:/@&?.\\])",
)
_ANY = re.compile("|".join([_OWN.pattern, *_OTHERS]))
_DEFINITIONS = ("agents", "flows", "policy")
_FREE_TEXT = ("description", "parameters", "approval", "options", "commands")
_ADDRESSES = ("url", "base_url", "issuer")
_SHELL_OPTION = re.compile(r"-[a-z]?c|/[cC]|-Command")


def is_setting(at: Segments) -> bool:
    """Return whether a value is for a program to read, and not a prompt, a schema or a rule."""
    if at[0] in _DEFINITIONS:
        return at[0] == "agents" and at[2:] == ("webhook", "url")
    return not any(key in _FREE_TEXT for key in at[1 if at[0] == "sandbox" else 2 :][:1])


def has_variable(text: str) -> bool:
    """Return whether the start of a caller's text names a variable, in any spelling."""
    return _ANY.search(text[:MAX_SEARCHED_CHARS]) is not None


def fill_in(
    value: Json, environment: Mapping[str, str], at: Segments = (), parent: Json = None
) -> Json:
    """Replace the variables in a parsed document, so that their values are text and never YAML.

    `${ENV.NAME}` works everywhere, and other tools' spellings work in settings. Raises ValueError.
    """
    if isinstance(value, dict):
        return {key: fill_in(each, environment, (*at, key), value) for key, each in value.items()}
    if isinstance(value, list):
        return [fill_in(each, environment, (*at, n), parent) for n, each in enumerate(value)]
    if not isinstance(value, str):
        return value
    pattern = _ANY if is_setting(at) and not _is_script(at, parent) else _OWN
    reserved = _list_reserved_names(at, parent)
    return pattern.sub(lambda match: _look_up(match, environment, at, reserved), value)


def _is_script(at: Segments, parent: Json) -> bool:
    """Return whether it is an argument of `sh -c` or the like, which has variables of its own."""
    if at[-2:-1] != ("args",) or not isinstance(index := at[-1], int) or index == 0:
        return False
    return _SHELL_OPTION.fullmatch(str(parent["args"][index - 1])) is not None


def _list_reserved_names(at: Segments, parent: Json) -> Collection[str]:
    """Return the names that are filled in later: by a program, or from an action's arguments."""
    names = None
    if at[-2:-1] == ("args",):
        names = parent.get("env")
    elif at[-1] == "url" and isinstance(parameters := parent.get("parameters"), dict):
        names = parameters.get("properties")
    return names if isinstance(names, dict) else ()


def _look_up(
    match: re.Match[str], environment: Mapping[str, str], at: Segments, reserved: Collection[str]
) -> str:
    found = {group: text for group, text in match.groupdict().items() if text is not None}
    default = found.pop("default", None)
    [(spelling, name)] = found.items()
    if spelling != "own" and name in reserved:
        return match[0]
    if default is not None:
        return environment.get(name) or default
    if name in environment:
        return environment[name]
    if spelling == "own" or (match.start() == 0 and at[-1] in _ADDRESSES):
        raise ValueError(f"{format_path(at)}: the environment variable {name} is not set")
    may_be_secret = spelling in ("shell", "windows") and "_" not in name
    # It may be meant as it stands, or be a key for a server that asks for none.
    logger.warning(
        "%s: the environment variable %s is not set, so the text is used as it stands.",
        format_path(at),
        "that it seems to name" if may_be_secret else name,
    )
    return match[0]
