import openai
import pytest

from tests.rig.clients import drive_node
from tests.rig.processes import KEY


@pytest.fixture
def gpt(api, server):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=http) as client:
        yield client


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = drive_node(tmp_path_factory.mktemp("node"))
    yield node
    node.close()
