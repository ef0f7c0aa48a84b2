"""What a caller writes is honoured, refused or warned of, and never silently changed."""

from urllib.parse import urljoin

import pytest

from perdure.plugins import Effort, Plugin
from tests.rig.flows import flow, keep, on
from tests.rig.world import says

ORDER = {"type": "object", "properties": {"order-id": {}, "user.name": {}}}


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    url = f'{world.url}/act/order/{{order-id}}?u={{user.name}}&f={{"a":1}}'
    config["actions"]["order"] = {"url": url, "parameters": ORDER}
    config["actions"]["typed"] = {"url": f"{world.url}/act/typed/{{id:int}}"}
    config["agents"] = {
        "librarian": {"workspace": "kb", "retrieve": True},
        "chatty": {"session": "s"},
        "mindful": {"memory": True},
        "plain": {"workspace": "kb", "limits": {"max_tokens": 9000, "max_turns": 3}},
    }
    config["flows"] = {"chatting": flow({"agent": "chatty"})}
    return {"PERDURE_SECRET_KEY": "a-made-up-secret-key"}


def start(api, **body):
    return api.post("/v1/executions", json={"input": "x", "start_in": 9999} | body)


def test_any_property_may_go_in_an_actions_url(api, world):
    api.run(flow=flow({"action": "order", "arguments": {"order-id": "A/7", "user.name": "Al"}}))
    [seen] = world.acted["order"]
    assert seen.path.startswith("/act/order/A%2F7?u=Al&f=")
    assert seen.body == {}


def test_what_an_action_sends_unfilled_is_warned_of(api, server, world):
    assert "actions.typed.url: {id:int} is sent as it stands" in server.log
    assert "actions.order" not in server.log
    stored = api.put("/v1/actions/mine", json={"url": f"{world.url}/{{order-id}}"}).json()
    assert "{order-id} is sent as it stands" in stored["warnings"][0]
    body = {"url": world.url, "headers": {"authorization": "Bearer ${KEY}"}}
    [warning] = api.put("/v1/actions/mine", json=body).json()["warnings"]
    assert warning.startswith("headers.authorization: only the configuration reads variables")
    in_host = {"url": "https://{order-id}.example.com/", "parameters": ORDER}
    assert "not in the host" in api.put("/v1/actions/mine", json=in_host).text


@pytest.mark.parametrize(("agent", "field"), [("chatty", "session"), ("mindful", "memory")])
def test_what_a_step_cannot_honour_is_refused(api, agent, field):
    for work in (
        {"flow": flow({"agent": agent})},
        {"dag": {"tasks": [{"id": "a", "agent": agent}]}},
    ):
        problem = start(api, **work).json()
        assert (problem["status"], problem["code"]) == (422, "unsupported_in_step")
        assert f"[0].agent: '{agent}': its `{field}`" in problem["detail"]


@pytest.mark.parametrize("workspace", [{}, {"workspace": "kb"}, {"workspace": "other"}])
def test_a_step_retrieves_from_its_agents_workspace(api, world, workspace):
    api.put("/v1/workspaces/kb/files/w.md", content=b"The warranty lasts 24 months.")
    stored = api.put("/v1/flows/ask", json=flow({"agent": "librarian"})).json()
    assert "warnings" not in stored
    world.script(says("ok"))
    assert "warnings" not in api.run(flow="ask", input="warranty?", **workspace)
    assert "24 months" in str(world.requests[0].body)


def test_a_flow_that_needs_more_of_its_request_is_warned_of(api, server):
    assert "flows.chatting: triggers[0].steps[0].agent: 'chatty': its `session`" in server.log
    stored = api.put("/v1/flows/other", json=flow({"agent": "chatty"})).json()
    assert "its `session`" in stored["warnings"][0]
    assert start(api, flow="chatting").status_code == 422
    assert start(api, flow="chatting", session="s").status_code < 300


def test_what_a_step_merely_ignores_is_warned_of(api):
    warnings = start(api, flow=flow({"agent": "plain"})).json()["warnings"]
    assert [each.split("`")[1] for each in warnings] == ["limits.max_tokens"]


def test_a_field_without_effect_is_warned_of_in_the_reply_and_the_log(api, world):
    world.script(says("ok"))
    execution = api.run(input="x", effort="high")
    assert execution["text"] == "ok"
    assert execution["warnings"] == ["effort: it has no effect without `goal`."]
    assert api.events(execution["id"])[0]["warnings"] == execution["warnings"]
    assert "warnings" not in start(api, goal="Write.", effort="high").json()
    assert start(api, flow=flow(), system="Be brief.").json()["warnings"][0].startswith("system:")


LOOP = {"for_each": [1], "steps": [{"id": "inner", **keep("a")}]}


@pytest.mark.parametrize(
    ("definition", "warning"),
    [
        (flow({"sleep": 86_400}, keep("a", "{{ inptu.a }}")), "steps[1]: Unknown name 'inptu'"),
        (flow(keep("a", "{{ steps.nope }}")), "Unknown step 'nope'"),
        (flow(keep("a", "{{ steps['no-pe'] }}")), "Unknown step 'no-pe'"),
        (flow(keep("a", "{{ item }}")), "Unknown name 'item'"),
        (flow(keep("a", "{{ error.code }}")), "Unknown name 'error'"),
        (flow(keep("a", "{{ signal }}")), "Unknown name 'signal'"),
        (flow(LOOP, keep("a", "{{ steps.inner }}")), "Unknown step 'inner'"),
        (flow(result="{{ value }}"), "result: Unknown name 'value'"),
        (flow({"agent": {"system": "{{ nope }}"}}), "Unknown name 'nope'"),
        (flow({"flow": flow(keep("a", "{{ nope }}"))}), "steps[0].flow.triggers[0].steps[0]: "),
    ],
)
def test_a_name_that_is_never_defined_is_warned_of(api, definition, warning):
    for reply in (api.put("/v1/flows/typo", json=definition), start(api, flow=definition)):
        [found] = reply.json()["warnings"]
        assert warning in found


def test_names_that_are_defined_give_no_warning(api):
    inner = [{"id": "b", **keep("a", "{{ [item, index, steps.a] }}")}, keep("a", "{{ steps.b }}")]
    tasks = [
        {"id": "t", **keep("a")},
        {"depends_on": ["t"], "id": "u", **keep("a", "{{ deps.t }}")},
    ]
    definition = flow(
        {"id": "a", **keep("a", "{{ [input, state, value, range(2), 'steps.nope'] }}")},
        {"for_each": [1], "steps": inner, "on_error": [keep("a", "{{ error.code }}")]},
        {"dag": {"tasks": tasks}},
        also=[on("go", keep("a", "{{ [signal, steps.a, input.steps.x] }}"))],
        result="{{ steps.u }}",
    )
    stored = api.put("/v1/flows/sound", json=definition).json()
    assert (stored["revision"], stored.get("warnings")) == (1, None)


def test_warnings_are_bounded(api):
    definition = flow(*[keep("a", "{{ nope }}")] * 60)
    assert len(api.put("/v1/flows/typo", json=definition).json()["warnings"]) == 20


@pytest.mark.parametrize("path", ["/v1/executions", "/v1/search/executions"])
@pytest.mark.parametrize("kind", ["agent", "flow"])
def test_a_filter_takes_a_revision(api, path, kind):
    name = f"{kind}{len(path)}"
    ids = []
    for description in ("first", "second"):
        body = {"description": description} | (flow() if kind == "flow" else {})
        api.put(f"/v1/{kind}s/{name}", json=body)
        ids.append(start(api, **{kind: name}).json()["id"])
    for suffix, expected in {"": ids, "@1": ids[:1], "@2": ids[1:], "@0": [], "@3": []}.items():
        found = api.read(path, **{kind: name + suffix})["items"]
        assert {each["id"] for each in found} == set(expected)


@pytest.mark.parametrize("headers", [{}, {"x-forwarded-prefix": "/ai/"}])
@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("/v1/executions/?limit=1", "/v1/executions?limit=1"),
        ("/v1/agents/a%20b/", "/v1/agents/a%20b"),
        ("/docs/", "/docs"),
        ("/console", "/console/"),
        ("/", "/console/"),
    ],
)
def test_a_redirect_stays_under_a_proxys_prefix(api, headers, path, target):
    location = api.get(path, headers=headers).headers["location"]
    base = "https://proxy.test/ai"
    assert urljoin(base + path, location) == base + target


@pytest.mark.parametrize(
    ("prefix", "kept"), [("/ai", "/ai"), ("/", ""), ("//a.test", ""), ("https://a.test", "")]
)
def test_an_executions_location_has_the_forwarded_prefix(api, prefix, kept):
    for accept in ("application/json", "text/event-stream"):
        headers = {"x-forwarded-prefix": prefix, "accept": accept}
        reply = api.post("/v1/executions", json={"flow": flow()}, headers=headers)
        assert reply.headers["location"].startswith(f"{kept}/v1/executions/ex_")


def test_the_prefix_may_be_configured(spawn):
    api = spawn(PERDURE_PATH_PREFIX="/ai").start().api
    assert start(api).headers["location"].startswith("/ai/v1/executions/ex_")


def test_an_effort_is_settings_and_not_a_function():
    plugin = Plugin()
    with pytest.raises(TypeError, match="not a function"):
        plugin.effort("custom", lambda task: task)
    plugin.effort("audit", Effort(repairs=5))
    plugin.effort("short", {"steps": 2})
    assert plugin.efforts == {"audit": Effort(repairs=5), "short": Effort(steps=2)}
