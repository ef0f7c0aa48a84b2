"""An earlier release's code, taken from this repository's history."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREVIOUS = "761bd53"
_REPOSITORY = Path(__file__).parents[1]


def is_in_history(commit: str) -> bool:
    command = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    try:
        return not subprocess.run(command, cwd=_REPOSITORY, capture_output=True).returncode
    except FileNotFoundError:
        return False


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """Give the folder to put on PYTHONPATH in order to run that commit."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", commit, "app", "migrations"]
        archive = subprocess.check_output(command, cwd=_REPOSITORY)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder, "app")
