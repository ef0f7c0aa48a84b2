"""Skills as the API shows them."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.features.skills.sources.packages import SkillProblem
from perdure.runtime.skills.skill import SkillCard, SkillFile


class SkillSummary(SkillCard):
    revision: str
    source: Literal["configuration", "api"]
    location: str = Field(description="A folder, a git URL without credentials, or `upload`.")
    commit: str | None
    trusted: bool
    trusted_by: str | None
    warnings: list[str]
    installed_at: datetime
    retired_at: datetime | None


class SkillDetails(SkillSummary):
    instructions: str
    license: str | None
    compatibility: str | None
    metadata: dict[str, Json]
    wants_shell: bool
    mcp_servers: list[str]
    files: dict[str, SkillFile]


class Installed(Record):
    items: list[SkillSummary]
    problems: list[SkillProblem] = Field(description="The skills that did not load.")


class SourceReport(Record):
    location: str
    ref: str | None
    subpath: str
    trust: str
    skills: list[str]
    problems: list[SkillProblem]
