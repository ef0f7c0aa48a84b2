import json

import pytest

from tests.rig.typescript import build_client, run


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return build_client(tmp_path_factory.mktemp("typescript"))


@pytest.fixture
def node(package):
    """Runs a script against the built client, and gives the JSON that it prints."""
    return lambda script: json.loads(run("node", "--input-type=module", "-e", script, cwd=package))
