"""What `--help` shows."""

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app


@pytest.mark.parametrize("command", ["", "serve", "run", "backup", "inbox", "executions follow"])
def test_a_flag_is_shown_without_a_type(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0
    assert "Show this message" in result.stdout
    assert "<bool>" not in result.stdout


def test_an_option_that_takes_a_value_keeps_its_type():
    assert "<path>" in CliRunner().invoke(app, ["serve", "--help"]).stdout
