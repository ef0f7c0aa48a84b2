"""Installing, reading and trusting skills."""

import asyncio
import builtins
import io
import os
import zipfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.folders import list_local_files
from perdure.client.records import Record


class Skill(Record):
    """One revision of a skill."""

    name: str
    revision: str
    description: str
    requires: list[str]
    source: str
    location: str
    commit: str | None
    trusted: bool
    trusted_by: str | None
    warnings: list[str]
    installed_at: datetime
    retired_at: datetime | None

    @property
    def reference(self) -> str:
        """`name@revision`, which names exactly this revision."""
        return f"{self.name}@{self.revision}"


class SkillFile(Record):
    """One of a skill's files, without its bytes."""

    digest: str
    executable: bool


class SkillDetails(Skill):
    """A skill with its instructions, and its files by path."""

    instructions: str
    license: str | None
    metadata: dict[str, Any]
    wants_shell: bool
    mcp_servers: list[str]
    files: dict[str, SkillFile]


class SkillProblem(Record):
    """Why a skill did not load."""

    file: str
    message: str


class InstalledSkills(Record):
    """The skills that a source gave, and those of it that did not load."""

    items: list[Skill]
    problems: list[SkillProblem]


class SkillSource(Record):
    """A source that the server's configuration names."""

    location: str
    trust: str
    skills: list[str]
    problems: list[SkillProblem]


class _SkillSources(Record):
    items: list[SkillSource]


@dataclass(frozen=True)
class AsyncSkills:
    """The skills. A `name` may also be `name@revision`, and a new revision is untrusted."""

    _connection: Connection

    async def install(
        self,
        source: str,
        *,
        ref: str | None = None,
        subpath: str = "",
        token: str | None = None,
        trust: bool = False,
    ) -> InstalledSkills:
        """Install the skills of a git repository that the server allows.

        `trust` trusts whatever revisions arrive, unread. For that the key needs the scope `admin`.
        """
        body = drop_none({"source": source, "ref": ref, "subpath": subpath, "token": token})
        path = build_path("skills")
        installed = await self._connection.request_record(InstalledSkills, "POST", path, body)
        return await self._trust_all(installed) if trust else installed

    async def upload(
        self, source: str | os.PathLike[str] | bytes, *, subpath: str = "", trust: bool = False
    ) -> InstalledSkills:
        """Install the skills of a local folder, or of a zip, tar or tar.gz archive."""
        if not isinstance(source, bytes):
            source = await asyncio.to_thread(_read_as_archive, Path(source))
        path = build_path("skills", "upload")
        installed = await self._connection.request_record(
            InstalledSkills, "POST", path, content=source, query={"subpath": subpath}
        )
        return await self._trust_all(installed) if trust else installed

    async def reload(self) -> builtins.list[SkillSource]:
        """Have the server read its configured sources again. The key needs the scope `admin`."""
        path = build_path("skill-sources", "reload")
        return (await self._connection.request_record(_SkillSources, "POST", path)).items

    async def get(self, name: str) -> SkillDetails:
        return await self._request("GET", name)

    async def file(self, name: str, path: str) -> bytes:
        """Return one of a skill's files."""
        return bytes(await self._connection.send("GET", build_path("skills", name, "files", path)))

    async def trust(self, reference: str) -> SkillDetails:
        """Trust one revision, named as `name@revision`. The key needs the scope `admin`."""
        return await self._request("POST", reference, "trust")

    async def distrust(self, name: str) -> SkillDetails:
        """Withdraw trust from one revision, or from all of a name."""
        return await self._request("DELETE", name, "trust")

    async def retire(self, name: str) -> SkillDetails:
        """Keep new executions from using any revision of a skill."""
        return await self._request("DELETE", name)

    async def list(self, *, limit: int | None = 100) -> builtins.list[Skill]:
        """List the latest revision of each skill, by name."""
        return await self._connection.collect(Skill, build_path("skills"), {}, limit)

    async def _trust_all(self, installed: InstalledSkills) -> InstalledSkills:
        items = [await self.trust(skill.reference) for skill in installed.items]
        return installed.model_copy(update={"items": items})

    async def _request(self, method: str, *parts: str) -> SkillDetails:
        path = build_path("skills", *parts)
        return await self._connection.request_record(SkillDetails, method, path)


def _read_as_archive(path: Path) -> bytes:
    """Return an archive's bytes, or pack a folder under its name, without its hidden files."""
    if not path.is_dir():
        return path.read_bytes()
    packed = io.BytesIO()
    files, _ = list_local_files(path, hidden=False)
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in files:
            archive.write(file.path, f"{path.resolve().name}/{file.name}")
    return packed.getvalue()
