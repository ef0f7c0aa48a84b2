"""A skill's revision, the part of it that a plan pins, and the library that has the rest."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Protocol

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.runtime.actions.action import Action

SkillsMode = Literal["model_decision", "required"]
SkillNames = Annotated[
    list[Annotated[str, Field(max_length=200)]],
    Field(max_length=200, description="Each is `name` or `name@revision`."),
]
AutoAllow = Annotated[
    bool, Field(description="Run its skills' programs without approval. It needs `admin`.")
]
SkillChars = Annotated[
    int, Field(ge=0, le=10_000_000, description="How much of its skills' files an agent may read.")
]


class SkillCard(Record):
    """What a model is shown of a skill before it reads it, and the actions that it needs."""

    name: str
    description: str
    requires: list[str] = Field(default_factory=list, description="Actions that it cannot lack.")
    computes: list[str] = Field(
        default_factory=list, description="Actions that a model may replace with its own code."
    )


class SkillDocument(Record):
    """What SKILL.md says."""

    card: SkillCard
    instructions: str
    license: str | None = None
    compatibility: str | None = None
    metadata: dict[str, Json] = Field(default_factory=dict)
    wants_shell: bool = False
    shell_commands: list[str] | None = None
    """The patterns that its shell is confined to. None if it may run anything."""
    servers: dict[str, dict[str, Json]] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)


class SkillFile(Record):
    """One of a skill's files."""

    digest: str = Field(description="Its SHA-256; or from git, its blob's id.")
    executable: bool = False


class Skill(SkillDocument):
    """One revision of a skill: its SKILL.md, its files and its source. A stored format."""

    files: dict[str, SkillFile]
    source: str
    folder: str
    """Within its source."""
    commit: str | None = None

    @property
    def revision(self) -> str:
        listed = sorted((path, file.digest, file.executable) for path, file in self.files.items())
        return hashlib.sha256(codec.encode([self.card.name, listed])).hexdigest()

    @property
    def resources(self) -> list[str]:
        return sorted(path for path in self.files if path.lower() != "skill.md")


class PinnedSkill(Record):
    """The revision of a skill that an execution uses. A stored format, as part of the plan."""

    card: SkillCard
    revision: str
    shelf: str | None = None
    """The configured source that owns it, under a stored key. By default, the tenant does."""

    @property
    def name(self) -> str:
        return self.card.name


@dataclass
class SkillToolset:
    """What a skill can run here. Each action asks again, before a try, whether it is trusted."""

    actions: dict[str, Action] = field(default_factory=dict)
    connectors: dict[str, Action] = field(default_factory=dict)
    """One for each MCP server. It starts the server, and gives its tools' specs by name."""
    tools: dict[str, Callable[[str], Action]] = field(default_factory=dict)
    """By connector: from a tool's name to its action."""
    left_out: list[str] = field(default_factory=list)


class SkillLibrary(Protocol):
    """One tenant's skills. Every method raises ResourceUnavailable."""

    async def open(self, pin: PinnedSkill) -> Skill:
        """Return the skill if it is still trusted. Its files are fetched, unless they have been."""

    async def read(self, pin: PinnedSkill, file: SkillFile) -> bytes:
        """Return the content of one of the skill's files."""

    async def build_toolset(
        self, pin: PinnedSkill, *, auto_allow: bool, with_python: bool
    ) -> SkillToolset:
        """Build the actions that run the skill's scripts, shell and servers."""


@dataclass(frozen=True)
class ExecutionSkills:
    """The skills that an execution has pinned, and the library that holds them."""

    pins: Mapping[str, PinnedSkill]
    """By the references that name them."""
    library: SkillLibrary
