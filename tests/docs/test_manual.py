"""What can be checked of every page without running it."""

import re

import pytest

from perdure.cli.evaluation.cases import EvalFile
from perdure.config.loading import load_config
from perdure.config.schema import Config
from perdure.core.documents import read_document
from perdure.runtime.request import ExecutionRequest, FlowDefinition
from tests.rig import ROOT

PAGES = [ROOT / "README.md", ROOT / "skills/perdure/SKILL.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(language):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.S | re.M)
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in pattern.findall(page.read_text())
    ]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


PACKAGE = ROOT / "app/perdure"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_exists(page):
    """A path in backticks is ours if it begins with a folder of the repository or the package."""
    bases = (ROOT, PACKAGE)
    named = re.findall(r"`([\w.-]+/[\w./-]*)`", page.read_text())
    ours = [
        path
        for path in named
        if path.endswith(".py")
        or (path[0] != "." and any((base / path.split("/")[0]).is_dir() for base in bases))
    ]
    assert not [path for path in ours if not any((base / path).exists() for base in bases)]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert not set(ROOT.glob("docs/**/*.md")) - listed - {index}


PROMETHEUS = "scrape_configs:"
OURS = [block for block in blocks("yaml") if not block.values[0].startswith(PROMETHEUS)]


@pytest.mark.parametrize("block", OURS)
def test_every_configuration_and_flow_is_valid(block, tmp_path):
    document = read_document(block.encode())
    if "triggers" in document:
        assert FlowDefinition.model_validate(document).triggers
    elif "cases" in document:
        assert EvalFile.model_validate(document).cases
    elif document.keys() <= ExecutionRequest.model_fields.keys() - Config.model_fields.keys():
        assert ExecutionRequest.model_validate(document).written()
    else:
        (path := tmp_path / "perdure.yaml").write_text(block)
        variables = dict.fromkeys(re.findall(r"\$\{(?:ENV\.|env:)?(\w+)\}", block), "a-value")
        assert load_config(path, variables).models
