"""The TypeScript client, built outside the repository."""

import shutil
import subprocess

import pytest

from tests.rig.pages import ROOT, examples

SOURCE = ROOT / "clients/typescript"


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_client(root):
    """Builds it with a guide's examples beside it, and gives the package's folder."""
    package = root / "clients/typescript"
    shutil.copytree(
        SOURCE, package, ignore=shutil.ignore_patterns("node_modules", "dist", "api.ts")
    )
    shutil.copytree(ROOT / "openapi", root / "openapi")
    for name, text in zip(
        ("server", "page"), examples("docs/guides/stream-to-a-browser.md", "ts"), strict=True
    ):
        (package / f"src/{name}.ts").write_text(text)
    run("npm", "ci", "--no-audit", "--no-fund", "--prefer-offline", cwd=package)
    run("npm", "run", "build", cwd=package)
    return package
