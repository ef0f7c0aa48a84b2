"""Finding the skills in a tree of files. One that is broken does not keep the others out."""

import hashlib
import posixpath
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from perdure.core.errors import Invalid
from perdure.core.records import Record
from perdure.core.threads import in_thread
from perdure.features.skills.servers import read_server_configs
from perdure.runtime.skills.document import read_skill_document
from perdure.runtime.skills.skill import Skill, SkillFile
from perdure.runtime.workspace.names import check_path, list_folders

MAX_SKILLS = 1000
MAX_FILES = 2000
MAX_BYTES = 64 << 20
MAX_DOCUMENT_BYTES = 512 << 10
MAX_ENTRIES = 100_000
MAX_DEPTH = 50
IGNORED_NAMES = frozenset(
    {".git", ".venv", ".env", "node_modules", "__pycache__", "__MACOSX", ".DS_Store", "Thumbs.db"}
)


class SourceFailed(Invalid):
    """Nothing can be read from a source of skills."""

    code = "skill_source_failed"


class TreeEntry(NamedTuple):
    """One path in a Tree."""

    is_file: bool
    """Anything else, such as a link, is never read."""
    executable: bool = False
    digest: str | None = None
    """If the source knows one without reading the file."""


class Tree(Protocol):
    """A tree of files, wherever they lie.

    Its methods raise SourceFailed, or OSError for one file.
    """

    name: str
    """Of its top folder, if it has one."""
    commit: str | None
    entries: Mapping[str, TreeEntry]

    async def read_sizes(self, paths: Sequence[str]) -> list[int]: ...

    async def read(self, paths: Sequence[str]) -> list[bytes]: ...


class SkillProblem(Record):
    file: str
    message: str


@dataclass(frozen=True)
class Package:
    """A skill with the contents of its files."""

    skill: Skill
    contents: Mapping[str, bytes] | None
    """By digest. None if they are still to be fetched."""


async def read_packages(
    tree: Tree, source: str, subpath: str = "", *, lazily: bool = False
) -> AsyncIterator[Package | SkillProblem]:
    """Yield each skill in a tree, or the problem with it.

    With `lazily`, it reads only each SKILL.md, and needs a tree with digests. Raises SourceFailed.
    """
    entries = {
        path: entry
        for path, entry in sorted(tree.entries.items())
        if (not subpath or path.startswith(f"{subpath}/")) and not _is_ignored(path)
    }
    if any(path.count("/") > MAX_DEPTH for path in entries):
        raise SourceFailed(f"{source} has folders more than {MAX_DEPTH} deep.")
    documents = _find_documents(entries)
    if not 0 < len(documents) <= MAX_SKILLS:
        found = f"over {MAX_SKILLS} skills" if documents else "no SKILL.md"
        raise SourceFailed(f"{posixpath.join(source, subpath).rstrip('/')} holds {found}.")
    members: dict[str, list[str]] = {folder: [] for folder in documents}
    for path, entry in entries.items():
        folder = _find_enclosing_folder(path, documents)
        if folder is not None:
            members[folder].append(path)
        elif not entry.is_file and (_is_document(path) or not posixpath.splitext(path)[1]):
            yield SkillProblem(file=path, message="It is a link, and links are not followed.")
    sizes = await tree.read_sizes(list(documents.values()))
    names: dict[str, str] = {}
    for (folder, path), size in zip(documents.items(), sizes, strict=True):
        try:
            if size > MAX_DOCUMENT_BYTES:
                raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES} bytes")
            package = await _read_package(tree, source, path, members[folder], lazily)
            first = names.setdefault(package.skill.card.name, path)
            if first != path:
                raise ValueError(f"{first} has the name {package.skill.card.name!r} already")
        except OSError as error:
            yield SkillProblem(file=path, message=f"A file cannot be read: {error.strerror}.")
        except ValueError as error:
            yield SkillProblem(file=path, message=str(error))
        else:
            yield package


async def read_all(tree: Tree, paths: Sequence[str]) -> list[bytes]:
    """Read one skill's files. Raises ValueError."""
    if sum(await tree.read_sizes(paths)) > MAX_BYTES:
        raise ValueError(f"its files have more than {MAX_BYTES >> 20} MiB")
    return await tree.read(paths)


async def _read_package(
    tree: Tree, source: str, path: str, members: list[str], lazily: bool
) -> Package:
    folder = posixpath.dirname(path)
    kept, warnings = _select_usable(tree, folder, members)
    if path not in kept.values():
        raise ValueError("its path cannot be used")
    wanted = [path] if lazily else list(kept.values())
    read = dict(zip(wanted, await read_all(tree, wanted), strict=True))
    name = posixpath.basename(folder) or tree.name
    document = await in_thread(partial(read_skill_document, read[path], name))
    read_server_configs(document)
    files = {
        inner: SkillFile(
            digest=tree.entries[outer].digest or hashlib.sha256(read[outer]).hexdigest(),
            executable=tree.entries[outer].executable,
        )
        for inner, outer in kept.items()
    }
    fields = vars(document) | {"warnings": document.warnings + warnings[:20]}
    skill = Skill(**fields, files=files, source=source, folder=folder, commit=tree.commit)
    return Package(skill, None if lazily else {files[i].digest: read[o] for i, o in kept.items()})


def _select_usable(tree: Tree, folder: str, members: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the files' paths in the tree by their paths in the skill, and what was left out."""
    if len(members) > MAX_FILES:
        raise ValueError(f"it has more than {MAX_FILES} files")
    kept = {}
    warnings = []
    for path in members:
        inner = path.removeprefix(f"{folder}/") if folder else path
        try:
            if not tree.entries[path].is_file:
                raise ValueError("it is a link, or no plain file")
            kept[check_path(inner)] = path
        except ValueError as error:
            warnings.append(f"{inner!r} is left out: {error}.")
    if both := kept.keys() & {above for path in kept for above in list_folders(path)}:
        raise ValueError(f"{min(both)} is both a file and a folder")
    return kept, warnings


def _find_documents(entries: Mapping[str, TreeEntry]) -> dict[str, str]:
    """Return each SKILL.md by folder. One that lies within another skill is just a file of that."""
    found: dict[str, str] = {}
    for path in sorted(entries, key=lambda path: path.count("/")):
        if (
            _is_document(path)
            and entries[path].is_file
            and _find_enclosing_folder(path, found) is None
        ):
            found[posixpath.dirname(path)] = path
    return found


def _is_document(path: str) -> bool:
    return posixpath.basename(path).lower() == "skill.md"


def _find_enclosing_folder(path: str, folders: Collection[str]) -> str | None:
    return next((folder for folder in ("", *list_folders(path)) if folder in folders), None)


def _is_ignored(path: str) -> bool:
    return not IGNORED_NAMES.isdisjoint(path.split("/")) or posixpath.basename(path).startswith(
        "._"
    )
