"""Tasks that SmolLM3-3B ran, replayed with today's code.

Each file is an export that `perdure eval --exports` kept for a case of examples/tasks, without its
delta events.
"""

import gzip
from pathlib import Path

import pytest

from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay

RECORDINGS = Path(__file__).with_name("recordings")
NAMES = sorted(path.name.removesuffix(".json.gz") for path in RECORDINGS.iterdir())


def load(name):
    packed = (RECORDINGS / f"{name}.json.gz").read_bytes()
    return ExecutionExport.model_validate_json(gzip.decompress(packed))


@pytest.mark.parametrize("name", NAMES)
async def test_a_real_model_s_replies_lead_to_the_same_board_and_outcome(name):
    assert (await replay(load(name), {})).differences == []


async def test_another_verdict_leads_elsewhere():
    text = load("loop-accepted").model_dump_json()
    changed = ExecutionExport.model_validate_json(text.replace('"met":true', '"met":false'))
    assert (await replay(changed, {})).differences != []
