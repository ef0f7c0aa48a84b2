"""The configuration's sources. Each is read at a start or a reload, and stored as its own owner."""

import hashlib
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from perdure.config.skills import SourceConfig
from perdure.core import codec
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.features.skills.sources.folder import FolderTree
from perdure.features.skills.sources.git import fetch_commit
from perdure.features.skills.sources.packages import (
    MAX_SKILLS,
    Package,
    SkillProblem,
    SourceFailed,
    Tree,
    read_all,
    read_packages,
)
from perdure.features.skills.store import SkillStore
from perdure.runtime.skills.skill import PinnedSkill, Skill

log = logging.getLogger(__name__)


class ConfiguredSource:
    """A folder or a git repository of skills that the configuration names."""

    def __init__(self, config: SourceConfig, folder: Path) -> None:
        """Describe a source, whose paths are relative to the configuration's `folder`."""
        self.config = config
        self._folder = folder
        self.location = config.location
        self.is_git = config.is_url or config.ref is not None
        identity = codec.encode([self.location, config.subpath, config.ref, config.tenants])
        self.owner = f"@{hashlib.sha256(identity).hexdigest()[:16]}"
        self.pins: dict[str, PinnedSkill] = {}
        self.problems: list[SkillProblem] = []

    async def load(self, database: Database) -> None:
        """Read and store its skills.

        A remote that cannot be read keeps those that it had. Raises SourceFailed.
        """
        store = SkillStore(database, self.owner)
        known = {row["name"]: row for row in await store.list_latest("", MAX_SKILLS)}
        skills = []
        problems = []
        try:
            async for found in self.read_packages():
                if isinstance(found, SkillProblem):
                    problems.append(found)
                else:
                    await store_package(store, found)
                    skills.append(found.skill)
            await store.retire(known.keys() - {skill.card.name for skill in skills})
        except SourceFailed as error:
            if not self.config.is_url or self._is_ambiguous:
                raise
            problems.append(SkillProblem(file="", message=error.message))
            skills += [decode_skill(row["body"]) for row in known.values()]
        self._set_pins(skills)
        self.problems = problems
        for problem in problems:
            log.warning("Skills in %s: %s", self.location, format_problem(problem))

    async def load_stored(self, database: Database) -> None:
        """Take the skills that another process has read and stored."""
        rows = await SkillStore(database, self.owner).list_latest("", MAX_SKILLS)
        self._set_pins(decode_skill(row["body"]) for row in rows)

    async def read_packages(self) -> AsyncIterator[Package | SkillProblem]:
        """Yield each skill, or the problem with it. Raises SourceFailed."""
        subpath = self.config.subpath
        async with self._open_tree(self.config.ref) as tree:
            async for found in read_packages(tree, self.location, subpath, lazily=self.is_git):
                yield found

    async def fetch(self, skill: Skill) -> dict[str, bytes]:
        """Fetch a skill's files by digest, from the commit that it was found in.

        Raises SourceFailed.
        """
        async with self._open_tree(skill.commit) as tree:
            paths = {entry.digest: path for path, entry in tree.entries.items()}
            digests = list({file.digest for file in skill.files.values()})
            try:
                contents = await read_all(tree, [paths[digest] for digest in digests])
            except ValueError as error:
                raise SourceFailed(f"The skill {skill.card.name}: {error}.") from None
        return dict(zip(digests, contents, strict=True))

    async def check(self) -> str:
        """Describe the source for `perdure doctor`. Raises SourceFailed."""
        names = []
        problems = []
        async for found in self.read_packages():
            if isinstance(found, SkillProblem):
                problems.append(format_problem(found))
            else:
                names.append(found.skill.card.name)
        if problems:
            raise SourceFailed("\n      ".join([f"{len(names)} load, but not:", *problems]))
        return f"{len(names)} {self.config.trust}: {', '.join(names)}"

    @asynccontextmanager
    async def _open_tree(self, ref: str | None) -> AsyncIterator[Tree]:
        config = self.config
        path = self._folder / Path(self.location).expanduser()
        if self._is_ambiguous:
            written = config.source.get_secret_value()
            raise SourceFailed(f"Write ./{written} for the folder, or {self.location}.")
        if not self.is_git:
            yield await in_thread(partial(FolderTree, path, config.subpath))
            return
        url = self.location if config.is_url else str(path)
        async with fetch_commit(url, ref, config.credentials) as commit:
            yield commit

    @property
    def _is_ambiguous(self) -> bool:
        written = self.config.source.get_secret_value()
        return self.config.is_shorthand and (self._folder / written).exists()

    def _set_pins(self, skills: Iterable[Skill]) -> None:
        self.pins = {
            skill.card.name: PinnedSkill(card=skill.card, revision=skill.revision, shelf=self.owner)
            for skill in skills
        }


async def store_package(store: SkillStore, package: Package) -> None:
    """Store a skill, its files first, so that no revision is seen without them."""
    skill = package.skill
    if package.contents:
        await store.add_files(package.contents)
    await store.put(skill.card.name, skill.revision, codec.dumps(skill.model_dump()))


def decode_skill(body: str) -> Skill:
    return Skill.model_validate(codec.loads(body))


def format_problem(problem: SkillProblem) -> str:
    return f"{problem.file}: {problem.message}" if problem.file else problem.message
