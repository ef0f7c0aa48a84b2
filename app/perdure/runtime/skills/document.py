"""SKILL.md, as people write it. What bends the format but has one meaning loads, with a warning."""

import json
import re
import unicodedata
from contextlib import suppress

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.documents import read_yaml
from perdure.core.paths import Segments
from perdure.core.text import decode_document
from perdure.runtime.skills.commands import find_shell_patterns
from perdure.runtime.skills.skill import SkillCard, SkillDocument

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_FRONT_MATTER = 32_000
MAX_SERVERS = 10
_OPENING = re.compile(r"[\s\ufeff]*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.M)
_PROSE = re.compile(
    r"^(name|description|license|compatibility|argument-hint|when_to_use)[ \t]*:[^\S\n]*"
    r"(\S.*(?:\n[ \t]+\S.*)*)",
    re.M | re.I,
)
_INDENT = re.compile(r"^[ \t\xa0]+", re.M)
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
_SERVER_KEYS = ("mcpservers", "mcp-servers", "mcp")


def read_skill_document(data: bytes, folder: str) -> SkillDocument:
    """Parse the SKILL.md of the folder with that name. Raises ValueError, with the line."""
    try:
        text = decode_document(data)
    except ValueError as error:
        raise ValueError(f"line 1: {error}") from None
    opening = _OPENING.match(text)
    if opening is None:
        raise ValueError("line 1: it must open with front matter between two --- lines")
    above = opening[0].count("\n")
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise ValueError(f"line {above}: this front matter is not closed by a --- line")
    if closing.start() > MAX_FRONT_MATTER:
        raise ValueError(f"line {above}: front matter may have {MAX_FRONT_MATTER} characters")
    front_matter = _FrontMatter("\n" * above + text[opening.end() : closing.start()], above)
    card = SkillCard(
        name=front_matter.read_name(folder),
        description=front_matter.read_description(),
        requires=front_matter.read_words("requires"),
        computes=front_matter.read_words("computes"),
    )
    wants_shell = not {"bash", "shell"}.isdisjoint(
        map(str.lower, front_matter.read_words("allowed-tools"))
    )
    return SkillDocument(
        card=card,
        instructions=text[closing.end() :].strip(),
        license=front_matter.read_text("license"),
        compatibility=front_matter.read_text("compatibility"),
        metadata=front_matter.metadata,
        wants_shell=wants_shell,
        shell_commands=find_shell_patterns(front_matter.read_joined("allowed-tools"))
        if wants_shell
        else None,
        servers=front_matter.read_servers(),
        warnings=front_matter.warnings,
    )


class _FrontMatter:
    def __init__(self, text: str, first_line: int) -> None:
        """Parse the front matter. `text` keeps the file's line numbers."""
        self._text = text
        self._first_line = first_line
        self.warnings: list[str] = []
        fields = _read(text)
        if not isinstance(fields, dict):
            raise ValueError(f"line {first_line}: the front matter needs a name and a description")
        self._fields = {key.lower().replace("_", "-"): value for key, value in fields.items()}
        metadata = self._fields.get("metadata")
        self.metadata: dict[str, Json] = metadata if isinstance(metadata, dict) else {}

    def read_name(self, folder: str) -> str:
        written = self.read_text("name") or folder
        name = re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", written).lower()).strip("-")
        if not 0 < len(name) <= MAX_NAME:
            raise self._build_error(
                "name", f"give a name of 1 to {MAX_NAME} letters, digits and hyphens"
            )
        if not self.read_text("name"):
            self.warnings.append("It has no name, so it is named after its folder.")
        elif name != written:
            self.warnings.append(f"Its name {written[:200]!r} is spelled {name!r} here.")
        elif folder and name != folder:
            self.warnings.append(f"It goes by its name, which is not its folder's ({folder}).")
        return name

    def read_description(self) -> str:
        text = self.read_text("description")
        if not text:
            raise self._build_error("description", "say what the skill does, and when to use it")
        if len(text) > MAX_DESCRIPTION:
            self.warnings.append(f"Its description is cut to {MAX_DESCRIPTION} characters.")
        return text[:MAX_DESCRIPTION]

    def read_text(self, key: str) -> str | None:
        value = self._fields.get(key)
        if not isinstance(value, str | None):
            raise self._build_error(key, "it must be text")
        return value and value.strip()

    def read_words(self, key: str) -> list[str]:
        """Return the names in a list, or between spaces or commas."""
        return re.sub(r"\([^()]*\)|,", " ", self.read_joined(key)).split()

    def read_joined(self, key: str) -> str:
        """Return a list of names as one text. The format keeps extensions in `metadata`."""
        value = self._fields.get(key, self.metadata.get(key))
        if isinstance(value, dict):
            self.warnings.append(f"Its {key} is ignored, since it is no list of names.")
            return ""
        items = value if isinstance(value, list) else [value or ""]
        if not all(isinstance(item, str) for item in items):
            raise self._build_error(key, "it must be a list of names")
        return " ".join(items)

    def read_servers(self) -> dict[str, dict[str, Json]]:
        servers: Json = next(filter(None, map(self._fields.get, _SERVER_KEYS)), {})
        if isinstance(servers, dict):
            servers = servers.get("mcpServers", servers)
        if not isinstance(servers, dict) or not all(isinstance(s, dict) for s in servers.values()):
            raise self._build_error(
                "mcp", "give each server a name, and a command or a url under it"
            )
        if len(servers) > MAX_SERVERS:
            raise self._build_error("mcp", f"a skill may have {MAX_SERVERS} servers")
        return servers

    def _build_error(self, key: str, problem: str) -> ValueError:
        found = re.search(rf"^{key}", self._text, re.M | re.I)
        line = self._text.count("\n", 0, found.start()) + 1 if found else self._first_line
        return ValueError(f"line {line}: {key}: {problem}")


def _read(text: str) -> Json:
    if found := _CONTROL.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"line {line}: remove the control character {found[0]!r}")
    text = _INDENT.sub(lambda indent: indent[0].replace("\xa0", " ").expandtabs(4), text)
    fields = read_yaml(_PROSE.sub(_quote_prose, text), _is_text)
    try:
        codec.check_storable(fields)
    except ValueError as error:
        raise ValueError(f"line 1: {error}") from None
    return fields


def _quote_prose(entry: re.Match[str]) -> str:
    """Quote an entry's prose where YAML would find a mapping, as in `Use when: x`, or a list."""
    key = entry[1]
    value = entry[2]
    if value[0] in "|>" or (
        value[0] in "'\"" and value.rstrip()[-1] != value[0] and _is_open(value)
    ):
        return f"{key}: {value}"
    with suppress(ValueError):
        is_cut_by_comment = key.lower() == "description" and value[0] not in "'\"" and " #" in value
        if (
            isinstance(read_yaml(f"k: {value}", _is_text)["k"], str | None)
            and not is_cut_by_comment
        ):
            return f"{key}: {value}"
    folded = " ".join(line.strip() for line in value.split("\n"))
    return f"{key}: {json.dumps(folded, ensure_ascii=False)}" + "\n" * value.count("\n")


def _is_open(quoted: str) -> bool:
    """Tell whether a quoted value goes on past a blank line."""
    return quoted.count(quoted[0]) % 2 == 1


def _is_text(path: Segments) -> bool:
    """Tell whether a value is kept as typed, since `version: 1.10` is no number."""
    return path[-1:] != ("disabled",)
