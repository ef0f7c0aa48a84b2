import pytest

from tests.rig.workspaces import Space


@pytest.fixture
def space(api):
    return Space(api)
