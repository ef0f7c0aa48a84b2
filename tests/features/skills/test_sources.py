import base64
import os
import stat
import tarfile
import zipfile

import pytest

from perdure.config.skills import SkillsConfig, Source, SourceConfig
from perdure.core.errors import Invalid
from perdure.core.models import read_as
from perdure.features.skills.configured import ConfiguredSource
from perdure.features.skills.sources.archive import Archive
from perdure.features.skills.sources.folder import FolderTree
from perdure.features.skills.sources.git import fetch_commit
from perdure.features.skills.sources.packages import MAX_BYTES, SourceFailed
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from tests.features.skills.samples import (
    commit,
    document,
    found_in,
    git_host,
    tarred,
    write,
    zipped,
)

FILES = {"a/SKILL.md": document("a"), "a/references/x.md": "X"}
BASIC = f"Basic {base64.b64encode(b'me:hush-hush').decode()}"


async def test_one_broken_skill_is_named_and_the_others_load(tmp_path):
    files = FILES | {
        "a/examples/SKILL.md": "part of a",
        "a/__pycache__/x.pyc": "litter",
        "deep/er/b/skill.md": document("b"),
        "c/SKILL.md": document("c", "name: d\n"),
        "e/SKILL.md": document("a"),
        "f/SKILL.md": document("f", "mcp: {x: {}}\n"),
    }
    skills, problems = await found_in(FolderTree(write(tmp_path, files), ""))
    assert sorted(skills) == ["a", "b"]
    assert skills["a"].skill.resources == ["examples/SKILL.md", "references/x.md"]
    assert problems.pop("f/SKILL.md").startswith("mcpServers: x: give a command")
    assert problems == {
        "c/SKILL.md": "line 4: the key 'name' appears twice",
        "e/SKILL.md": "a/SKILL.md has the name 'a' already",
    }


async def test_a_revision_depends_on_the_files_and_not_on_their_wrapping(tmp_path):
    by_windows = {path.replace("/", "\\"): content for path, content in FILES.items()}
    by_macos = FILES | {"__MACOSX/a/._SKILL.md": "x", "a/.DS_Store": "x"}
    trees = [FolderTree(write(tmp_path, FILES), ""), Archive(tarred(FILES))]
    trees += [Archive(zipped(f)) for f in (by_windows, by_macos, FILES | {"a/y": ""})]
    *same, other = [(await found_in(tree))[0]["a"].skill.revision for tree in trees]
    assert len(set(same)) == 1
    assert other not in same


async def test_no_link_is_followed(tmp_path):
    outside = write(tmp_path / "outside", {"secret": "S", "SKILL.md": document("outside")})
    root = write(tmp_path / "root", FILES)
    (root / "a" / "leak").symlink_to(outside / "secret")
    (root / "linked").symlink_to(outside)
    commit(root, {})
    link = zipfile.ZipInfo("a/leak")
    link.external_attr = stat.S_IFLNK << 16
    trees = [FolderTree(root, ""), Archive(zipped(FILES | {link: str(outside / "secret")}))]
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
        trees.append(Archive(tarred(FILES, [("a/leak", str(outside / "secret"), kind)])))
    async with fetch_commit(str(root), None, None) as committed:
        for tree in [*trees, committed]:
            [package] = (await found_in(tree))[0].values()
            assert package.skill.resources == ["references/x.md"]
            assert "'leak' is left out" in package.skill.warnings[0]
    with pytest.raises(SourceFailed, match="is a link"):
        FolderTree(root, "linked")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize(
    ("path", "size", "problem"),
    [
        ("../x", 1, "outside"),
        ("/x", 1, "outside"),
        ("a\\..\\..\\x", 1, "outside"),
        ("./a/SKILL.md", 1, "twice"),
        ("a/zeros", MAX_BYTES, "more than 64 MiB"),
    ],
)
def test_an_archive_cannot_escape_or_swell(pack, path, size, problem):
    with pytest.raises(SourceFailed, match=problem):
        Archive(pack(FILES | {path: bytes(size)}))


@pytest.mark.parametrize("data", [b"", b"text" * 200, zipped(FILES)[:-30], tarred(FILES)[:-30]])
def test_a_damaged_archive_is_refused(data):
    with pytest.raises(SourceFailed, match="damaged"):
        Archive(data)


async def test_git_gives_the_cards_first_and_later_the_files_of_that_commit(tmp_path):
    large = os.urandom(300_000)
    first = commit(tmp_path / "repo", {"skills/a/SKILL.md": document("a"), "skills/a/big": large})
    with git_host(tmp_path, BASIC) as host:
        url = f"{host.url.replace('//', '//me:hush-hush@')}/repo"
        source = ConfiguredSource(SourceConfig(source=url, subpath="skills"), tmp_path)
        [package] = [each async for each in source.read_packages()]
        assert host.sent < len(large) / 10
        assert (package.skill.commit, package.skill.source) == (first, f"{host.url}/repo")
        commit(tmp_path / "repo", {"skills/a/big": "changed"})
        assert (await source.fetch(package.skill))[package.skill.files["big"].digest] == large


async def test_a_callers_git_url_is_guarded_and_its_credentials_are_not_echoed(tmp_path):
    commit(tmp_path / "repo", FILES)
    closed, opened = Egress([], Outbound()), Egress(["127.0.0.1/32"], Outbound())
    with git_host(tmp_path, BASIC) as host:
        for path, credentials, egress, problem in [
            ("repo", "me:hush-hush", closed, "not a public address"),
            ("moved/repo", "me:hush-hush", opened, "302"),
            ("repo", "me:mistaken", opened, r"Not Basic \[redacted\]"),
        ]:
            with pytest.raises(SourceFailed, match=problem):
                async with fetch_commit(f"{host.url}/{path}", None, credentials, egress):
                    pass
        assert host.sent == 0


@pytest.mark.parametrize(
    ("source", "is_allowed"),
    [
        ("acme/skills", True),
        ("https://me:pw@github.com/acme/skills.git", True),
        ("acme-evil/skills", False),
        ("https://github.com/acme/../evil/skills", False),
        ("https://github.com/acme/%2e%2e/evil", False),
        ("https://github.com@example.com/acme/skills", False),
        ("git@github.com:acme/skills", False),
        ("./acme/skills", False),
    ],
)
def test_the_allow_list_holds_whole_segments(source, is_allowed):
    config = SkillsConfig(allow=["https://github.com/acme"])
    assert config.allows(Source(source=source).location) is is_allowed


@pytest.mark.parametrize(
    "bad", [{"subpath": "a/../.."}, {"subpath": "/a"}, {"ref": "--force"}, {"source": "git://h/r"}]
)
def test_a_source_that_could_be_misread_is_refused(bad):
    with pytest.raises(Invalid, match=next(iter(bad))):
        read_as(Source, {"source": "acme/skills"} | bad)


async def test_a_folder_is_never_taken_for_a_repository_of_that_name(tmp_path):
    write(tmp_path / "team" / "skills", FILES)
    with pytest.raises(SourceFailed, match=r"Write \./team/skills"):
        await ConfiguredSource(SourceConfig(source="team/skills"), tmp_path).check()
    checked = await ConfiguredSource(SourceConfig(source="./team/skills"), tmp_path).check()
    assert checked == "1 untrusted: a"
