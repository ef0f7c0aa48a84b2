"""What one flow may cost the others."""

import asyncio
import threading

import pytest

from perdure.core.events import StepFinished
from perdure.features.signals import service as signals_service
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.index import FlowIndex
from perdure.runtime.flows.machine import machine as scheduler
from perdure.runtime.flows.machine import stopping
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.reducer import apply_input
from perdure.runtime.flows.snapshot import Snapshot, Start
from perdure.runtime.models.budget import Limits
from tests.rig.crashes import crashing
from tests.rig.flows import flow, keep


def started(step, input):
    written = Flow.model_validate(flow({"for_each": list(range(5)), "steps": [step]}))
    machine = Machine(FlowIndex(written, {}), Limits(), input, False, Snapshot())
    return machine, apply_input(machine, Start()).events


@pytest.mark.parametrize("kind", ["publish", "emit", "fail"])
def test_what_a_flow_puts_in_its_events_is_bounded(monkeypatch, kind):
    monkeypatch.setattr(scheduler, "MAX_PUBLISHED_BYTES", 3500)
    machine, _ = started({kind: "{{ input }}", "on_error": "skip"}, "x" * 1000)
    assert "max_published_bytes" in machine.snapshot.fault.message


def test_past_the_bound_outputs_are_left_out_of_events_and_the_flow_goes_on(monkeypatch):
    monkeypatch.setattr(stopping, "MAX_SHOWN_OUTPUT_BYTES", 3)
    machine, events = started(keep("v") | {"id": "kept"}, None)
    shown = [e.value for e in events if isinstance(e, StepFinished) and e.kind == "set"]
    assert (shown, machine.snapshot.fault) == ([0, 1, 2, None, None], None)


def test_unread_signals_are_bounded(api):
    id = api.create(flow=flow(close="manual"), start_in=3600)
    body = {"name": "big", "value": "x" * (signals_service.MAX_UNREAD_SIGNAL_BYTES // 4)}
    replies = [api.post(f"/v1/executions/{id}/signals", json=body) for _ in range(5)]
    assert [reply.status_code for reply in replies] == [202, 202, 202, 202, 429]
    assert replies[-1].json()["code"] == "too_many_signals"


async def test_a_long_expression_blocks_no_loop_and_loses_no_signal(cluster, world, monkeypatch):
    """The expression ends only once the loop has had turns, in which the worker commits."""
    loop, evaluate = asyncio.get_running_loop(), scheduler.evaluation.evaluate

    def evaluate_slowly(text, names):
        has_turned = threading.Event()
        loop.call_soon_threadsafe(loop.call_later, 0.05, has_turned.set)
        assert has_turned.wait(30)
        return evaluate(text, names)

    monkeypatch.setattr(scheduler.evaluation, "evaluate", evaluate_slowly)
    request = {"flow": flow({"wait": {"signal": "go"}}, keep("v"))}
    async with crashing(cluster.new_database(), world.config()) as worker:
        sent = []

        async def send(execution):
            assert execution.id not in sent
            sent.append(execution.id)
            await worker.services.signals.send("default", execution.id, "go", 5, None)

        for commit in range(1, 7):
            execution, _ = await worker.run(request, send, commit)
            assert execution.data == {"v": 5}
