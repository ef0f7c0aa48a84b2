"""The guide to testing, whose own tests run in a plain pytest."""

import subprocess
import sys

from tests.rig.pages import examples, named_files
from tests.rig.processes import environment

GUIDE = "docs/guides/test-without-a-server.md"


def test_its_tests_pass_with_no_pytest_plugin(tmp_path):
    for name, text in named_files(GUIDE).items():
        (tmp_path / name).write_text(text)
    [command] = examples(GUIDE, "sh")
    done = subprocess.run(
        [sys.executable, *command.split()[1:]],
        cwd=tmp_path,
        env=environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 passed in" in done.stdout
