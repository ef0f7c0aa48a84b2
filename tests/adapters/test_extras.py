import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "module"), [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")]
)
def test_importing_an_adapter_without_its_extra_says_what_to_install(adapter, module):
    code = f"import sys; sys.modules[{module!r}] = None; import perdure.adapters.{adapter}"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"pip install '.[{adapter.replace('_', '-')}]'" in said
