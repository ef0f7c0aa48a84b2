"""Giving a job to a remote agent: one built with the official SDK, and another Perdure."""

import asyncio
import json
import threading

import pytest
import uvicorn
from a2a import types
from a2a.helpers import new_data_part, new_raw_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.rig import free_port, until
from tests.rig.flows import charge, flow, keep
from tests.rig.processes import KEY
from tests.rig.world import calls, says

PORT = free_port()


class Travel(AgentExecutor):
    cancelled = threading.Event()

    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        said = context.get_user_input()
        await task.start_work()
        await asyncio.sleep(60 if said == "Take your time." else 0.2)
        if said == "Book a flight.":
            await task.requires_input(task.new_agent_message([new_text_part("Where to?")]))
        elif said == "Atlantis":
            await task.failed(task.new_agent_message([new_text_part("No such place.")]))
        else:
            ticket = new_raw_part(b"TICKET", media_type="text/plain", filename="ticket.txt")
            await task.add_artifact(
                [new_text_part(f"Booked: {said}."), new_data_part({"seat": "7A"})]
            )
            await task.add_artifact([ticket])
            await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def answer_oddly(request):
    """Its card has a relative URL or a broken one, and its result is the message's text."""
    if request.method == "GET":
        url = "rpc" if "odd" in request.url.path else "http://host:PORT/"
        return JSONResponse({"supportedInterfaces": [{"protocolBinding": "JSONRPC", "url": url}]})
    [part] = (await request.json())["params"]["message"]["parts"]
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "result": json.loads(part["text"])})


@pytest.fixture(scope="module", autouse=True)
def travel():
    # Its card names a host that is not the configured one, as cards behind a proxy do.
    interface = types.AgentInterface(
        url="http://travel.invalid/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = types.AgentCard(name="travel", supported_interfaces=[interface])
    handler = DefaultRequestHandler(Travel(), InMemoryTaskStore(), card)
    app = Starlette(
        routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
    )
    app.routes.append(Route("/{path:path}", answer_oddly, methods=["GET", "POST"]))
    server = uvicorn.Server(uvicorn.Config(app, port=PORT, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    until(lambda: server.started)
    yield
    server.should_exit = True
    thread.join()


def configure(config, world):
    remote = {"url": f"http://127.0.0.1:{PORT}", "description": "Books trips."}
    absent = remote | {"url": f"http://127.0.0.1:{free_port()}"}
    config["a2a_agents"] = {"travel": remote, "absent": absent}
    for name in ("odd", "broken"):
        config["a2a_agents"][name] = remote | {"url": f"{remote['url']}/{name}"}


def send(message, agent="travel"):
    return {"action": agent, "arguments": {"message": message}}


def test_a_model_answers_the_remote_agents_question_and_gets_its_artifacts(api, world):
    def reply(seen):
        last = seen.body["messages"][-1]
        if last["role"] == "user":
            return calls(("travel", {"message": "Book a flight."}))
        result = json.loads(last["content"])
        if result["status"] == "input_required":
            return calls(("travel", {"message": "Oslo", "task_id": result["task_id"]}))
        return says(result["text"])

    world.always = reply
    ran = api.run(input="x", actions=["travel"])
    asked, booked = (record["result"] for record in api.records(ran["id"]))
    assert (asked["text"], ran["text"], booked["data"]) == (
        "Where to?",
        "Booked: Oslo.",
        {"seat": "7A"},
    )
    [file] = booked["files"]
    assert api.get(f"/v1/workspaces/{ran['id']}/files/{file['artifact']}").text == "TICKET"


def test_a_failed_task_and_an_absent_agent_fail_the_call_and_ask_nobody(api):
    failed = api.run(flow=flow(send("Atlantis")))
    assert "The agent's task is failed. No such place." in failed["error"]["message"]
    absent = api.run(flow=flow(send("Oslo", "absent")))
    assert (absent["status"], api.records(absent["id"])[0]["error"]["code"]) == (
        "failed",
        "not_sent",
    )


def test_a_result_with_nulls_numbers_and_snake_case_is_read(api):
    task = {"id": "t", "context_id": "c", "status": {"state": 3, "message": None}}
    task["artifacts"] = [{"parts": [{"text": "Done."}]}]
    ran = api.run(flow=flow(send(json.dumps({"message": None, "task": task}, indent=1), "odd")))
    read = {"status": "completed", "text": "Done.", "task_id": "t", "context_id": "c"}
    assert api.records(ran["id"])[0]["result"] == read


@pytest.mark.parametrize(
    "fields",
    [
        {"status": None},
        {"status": {"state": "working"}},
        {"status": {"state": "TASK_STATE_UNSPECIFIED"}},
        {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": ["Done."]},
        {"status": {"state": "TASK_STATE_COMPLETED", "message": {"parts": ["Done."]}}},
    ],
)
def test_a_task_that_cannot_be_read_has_an_unknown_outcome(api, fields):
    id = api.create(flow=flow(send(json.dumps({"task": {"id": "t"} | fields}, indent=1), "odd")))
    until(lambda: api.pending(id))
    assert api.records(id)[0]["status"] == "unknown"


def test_a_card_with_a_broken_url_fails_the_call(api):
    failed = api.run(flow=flow(send("Oslo", "broken")))
    assert "The agent's card has an invalid URL" in failed["error"]["message"]


def test_a_cancel_reaches_the_remote_task(api, monkeypatch):
    looks = []
    get = InMemoryTaskStore.get
    monkeypatch.setattr(InMemoryTaskStore, "get", lambda *given: looks.append(1) or get(*given))
    id = api.create(flow=flow(send("Take your time.")))
    until(lambda: len(looks) > 4)
    api.send_json(f"/v1/executions/{id}/cancel")
    assert Travel.cancelled.wait(30)


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_after_a_restart_an_idempotent_agent_is_asked_again_and_pays_once(
    spawn, cluster, world, ending
):
    paying = {"flow": flow(charge(5), keep("paid", "yes"))}
    other = spawn(world.config() | {"agents": {"payer": paying}}, database=cluster.new_database())
    remote = {"url": f"{other.start().url}/v1/agents/payer/a2a", "description": "Pays."}
    remote |= {"effect": "idempotent", "headers": {"authorization": f"Bearer {KEY}"}}
    own = spawn(
        world.config() | {"a2a_agents": {"payer": remote}}, PERDURE_DRAIN_SECONDS="1"
    ).start()
    held = world.hold("charge")
    id = own.api.create(flow=flow(send("Pay.", "payer"), keep("told", "{{ value.data }}")))
    until(lambda: world.acted["charge"])
    getattr(own, ending)()
    own.start()
    held.set()
    assert own.api.finish(id)["data"] == {"told": {"paid": "yes"}}
    assert len(world.acted["charge"]) == 1
