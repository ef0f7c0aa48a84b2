"""The trees of spans that flows, workflows, delegates and handoffs make."""

from pathlib import Path

import pytest

from tests.rig import until
from tests.rig.processes import Process
from tests.rig.world import calls, refuses, says

ASK_RESEARCHER = ("researcher", {"input": "Look."})


@pytest.fixture(scope="module")
def server(cluster, outside, collector):
    config = outside.config() | {"plugins": ["orders"]}
    config["agents"] = {
        "researcher": {"actions": ["refund"]},
        "billing": {"delegates": ["researcher"]},
        "clerk": {"delegates": ["researcher"], "handoffs": ["billing"]},
    }
    env = {
        "PYTHONPATH": Path(__file__).parents[1] / "client",
        "PERDURE_OTLP_TRACES_URL": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        "no_proxy": "127.0.0.1",
    }
    server = Process(config, cluster.new_database(), **env)
    try:
        yield server.start()
    finally:
        server.close()


def get_attribute(span, name):
    return next((each.value.string_value for each in span.attributes if each.key == name), None)


def read_spans(collector, id):
    def find():
        return [s for s in collector.spans if get_attribute(s, "perdure.execution.id") == id]

    until(lambda: any(not span.parent_span_id for span in find()))
    return find()


def draw(spans):
    """One line for each span, indented under its parent."""

    def under(parent, indent):
        for span in sorted(spans, key=lambda span: span.start_time_unix_nano):
            if span.parent_span_id == parent:
                yield indent + span.name
                yield from under(span.span_id, indent + "  ")

    lines = list(under(b"", ""))
    assert len(lines) == len(spans), "a span has no parent"
    return lines


def test_delegates_and_handoffs_nest_under_their_calls(api, world, collector):
    world.script(
        calls(("transfer_to_billing", {})), calls(ASK_RESEARCHER), says("Found."), says("Done.")
    )
    assert draw(read_spans(collector, api.run(agent="clerk", input="Go.")["id"])) == [
        "invoke_agent clerk",
        "  chat main",
        "  execute_tool transfer_to_billing",
        "    chat main",
        "    execute_tool researcher",
        "      chat main",
        "    chat main",
    ]


def test_a_workflows_agents_and_steps_nest(api, world, collector):
    world.script(calls(ASK_RESEARCHER), says("Found."), says("One."), says("Two."))
    assert draw(read_spans(collector, api.run(workflow="settle", input=["a", "b"])["id"])) == [
        "invoke_workflow settle",
        "  step agent",
        "    chat main",
        "    execute_tool researcher",
        "      chat main",
        "    chat main",
        "  step agent",
        "    chat main",
        "  execute_tool ledger",
    ]
    assert b"Found." not in collector.raw


def test_a_flows_steps_keep_their_place_and_start_in_another_process(api, server, world, collector):
    inner = [{"set": {"n": 1}}, {"action": "refund", "arguments": {"amount": 1}}]
    steps = [{"for_each": "{{ [1] }}", "steps": inner}]
    id = api.run(flow={"triggers": [{"when": "start", "steps": steps}]})["id"]
    server.crash_and_restart()
    api.decide(id)
    spans = read_spans(collector, id)
    assert draw(spans) == [
        "invoke_workflow",
        "  step for_each",
        "    step action",
        "      wait approval",
        "      execute_tool refund",
    ]
    starts = {span.name: span.start_time_unix_nano for span in spans}
    assert starts["step for_each"] <= starts["step action"] <= starts["wait approval"]


def test_what_a_cancel_or_a_failure_cuts_off_is_still_a_parent(api, world, collector):
    world.script(calls(ASK_RESEARCHER), calls(("refund", {"amount": 1})))
    id = api.run(workflow="settle", input=["a"])["id"]
    api.send_json(f"/v1/executions/{id}/cancel")
    spans = read_spans(collector, id)
    assert "      wait approval" in draw(spans)
    assert [get_attribute(s, "perdure.status") for s in spans if s.name == "step agent"] == [
        "cancelled"
    ]
    world.script(calls(ASK_RESEARCHER), refuses(400))
    failed = read_spans(collector, api.run(agent="clerk", input="Go.")["id"])
    assert draw(failed)[-2:] == ["  execute_tool researcher", "    chat main"]
