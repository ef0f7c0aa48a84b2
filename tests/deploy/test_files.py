"""That the deployment files speak Perdure's language. `deploy/check` sees to their own."""

import re

import pytest
import typer

from perdure.cli.main import app
from perdure.config.loading import load_config
from perdure.config.settings import Settings
from tests.rig.hosting import DEPLOY

FILES = [DEPLOY.parent / "docker-compose.yml", *filter(lambda p: p.is_file(), DEPLOY.rglob("*"))]
TEXT = "\n".join(path.read_text() for path in FILES)
COMMAND = r"(?:\[\"?|bin/perdure )((?:serve|worker|migrate)\b[^\]\n]*)"


def test_every_variable_is_a_setting():
    named = set(re.findall(r"PERDURE_[A-Z_]+", TEXT))
    assert "PERDURE_DATABASE_URL" in named
    assert named <= {field.alias for field in Settings.model_fields.values()}


@pytest.mark.parametrize("line", sorted(set(re.findall(COMMAND, TEXT))))
def test_every_command_parses(line):
    name, *arguments = re.findall(r'[^\s",]+', line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


def test_the_manifests_configuration_loads():
    secret = {"MODEL_BASE_URL": "http://model/v1", "MODEL_NAME": "m", "MODEL_API_KEY": "k"}
    assert load_config(DEPLOY / "kubernetes/perdure.yaml", secret).models["main"].model == "m"
