"""Run agents, flows and workflows in your own tests, with no server, database or model.

    harness = Harness("perdure.yaml")
    harness.script(call("refund", amount=40), "Refunded.")
    harness.stub("refund", {"id": "re_1"})
    run = harness.start(agent="support", input="Order A7 came broken.")
    run.approve()
    assert run.text == "Refunded."

The planner and the runtime are the server's own. Start reading at `harness.py`; `worker.py` does
in memory what a worker does.
"""

from perdure.core.errors import Refusal
from perdure.testing.errors import HarnessError
from perdure.testing.harness import Harness
from perdure.testing.run import Run
from perdure.testing.script import ModelRequest, call
from perdure.testing.sending import Write

__all__ = ["Harness", "HarnessError", "ModelRequest", "Refusal", "Run", "Write", "call"]
