"""The chain's less usual forms: tuples, drafts, lost calls and local validators."""

import pytest
from pydantic import BaseModel, field_validator

from perdure import flows
from perdure.client import Client, ExecutionFailed, Refused
from tests.rig.processes import KEY
from tests.rig.world import calls, says

COUNT = {"n": int}


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("it is odd")
        return n


@pytest.fixture
def client(server, api):
    with Client(server.url, KEY) as client:
        yield client


def correction(seen):
    return seen.body["messages"][-1]["content"]


def test_tuples_describe_objects_and_refuse_what_is_empty(client, world):
    shape = {
        "plan": (dict, "THE-PLAN", True),
        "buyer": ({"name": (str, "who", "not_null")}, "THE-BUYER"),
        "lines": ([{"sku": str}], "A-LINE", "not_null"),
    }
    good = {"plan": {"any": [1]}, "buyer": {"name": "Ann"}, "lines": [{"sku": "A"}]}
    world.script(says(good | {"plan": "text"}), says(good | {"lines": []}), says(good))
    request = client.agent().input("Go.").output(shape)
    assert request.run() == good
    assert request.body["output"]["ensure"] == ["buyer.name", "lines"]
    assert all(word in world.requests[0].text for word in ("THE-PLAN", "THE-BUYER", "A-LINE"))
    assert "lines: must hold a meaningful value" in correction(world.requests[2])
    with pytest.warns(RuntimeWarning, match=r"output\.n: \['notnull'\] is ignored"):
        client.agent().output({"n": (int, "why", "notnull")})


def test_a_call_whose_result_is_thrown_away_is_reported_at_its_line(client, world):
    world.script(says("Plain."))
    request = client.agent()
    request.output(COUNT).instruct("Count.")
    with pytest.warns(RuntimeWarning, match="sets output on a new request") as caught:
        assert request.input("Go.").run() == "Plain."
    assert [warning.filename for warning in caught] == [__file__]


def test_a_call_that_the_same_chain_replaces_is_reported(client, world):
    world.script(says("Ok."))
    with pytest.warns(RuntimeWarning, match="replaces the actions"):
        client.agent().actions("lookup").actions("upsert").input("Go.").run()


def test_sharing_and_overriding_a_chain_is_silent(client, world, recwarn):
    world.script(*[says("Ok.")] * 2)
    base = client.agent().instruct("Be brief.")
    kept = base.input("Later.")
    assert base.input("Read.").body["input"] == "Read."
    base.instruct("Be long.").input("One.").run()
    kept.run()
    assert [each for each in recwarn if each.category is RuntimeWarning] == []


def test_a_draft_takes_statements_and_leaves_its_origin_alone(client, world):
    def shout(text: str) -> str:
        return text.upper()

    world.script(calls(("shout", {"text": "hi"})), says({"n": 1}))
    base = client.agent().instruct("One.")
    draft = base.draft()
    draft.instruct("Two.").input("Go.")
    draft.actions([shout], define=True)
    draft.actions("lookup")
    draft.output(COUNT)
    assert draft.run() == {"n": 1}
    assert (draft.body["instruct"], draft.body["actions"]) == (
        ["One.", "Two."],
        ["shout", "lookup"],
    )
    assert (base.body, "HI" in world.requests[1].results[0]) == ({"instruct": "One."}, True)


def test_local_validators_have_the_model_try_again_without_repeating_its_calls(client, world):
    world.script(calls(("charge", {"amount": 1})), *[says({"n": n}) for n in (1, 2, 4)])
    request = client.agent().input("Go.").actions("charge").output(Even)
    run = request.validate(lambda answer: answer.n > 2 or "Too small.").start()
    updates = list(run.stream(type="instant"))
    assert (run.result(), len(world.acted["charge"])) == (Even(n=4), 1)
    assert "it is odd" in correction(world.requests[2])
    assert "Too small." in correction(world.requests[3])
    seen = [(u.path, u.value) if u.path == "n" else u.path for u in updates]
    kept = [each for each in seen if each[0] == "n" or each == "$stream.reset"]
    assert kept == [("n", 1), "$stream.reset", ("n", 2), "$stream.reset", ("n", 4)]
    assert "validate_in_client" not in world.requests[0].text


def test_a_retry_asks_again_for_an_answer_that_a_local_validator_rejected(client, world):
    world.script(says({"n": 1}), says({"n": 2}))
    run = client.agent().input("Go.").output(Even, max_retries=0).validate().start()
    with pytest.raises(ExecutionFailed, match="it is odd"):
        run.result()
    assert run.retry().result() == Even(n=2)


def test_only_an_agents_own_read_action_can_validate(client, server):
    def checked_by(request, action):
        return request.input("Go.").output(COUNT, validators=[{"action": action}]).start()

    with pytest.raises(Refused, match="must have the effect read"):
        checked_by(client.agent(), "charge")
    with pytest.raises(Refused, match="not the result of a task"):
        checked_by(client.agent().goal("Count."), "lookup")
    client.define.agent("counter", overridable=["output"])
    key = client.keys.create("bounded", ["run"], agents=["counter"]).key
    with Client(server.url, key) as bounded, pytest.raises(Refused, match="does not have the"):
        checked_by(bounded.agent("counter"), "lookup")


def test_a_flow_built_in_python_takes_types_and_is_sent_as_it_is(client, world):
    world.script(says({"n": 2}), says({"n": 4}))
    flow = flows.Flow(result=flows.expr("steps.a")).on_start(flows.agent(output=COUNT).with_id("a"))
    assert client.flow(flow).input("Go.").run() == {"n": 2}
    client.define.flow("count", flow)
    assert client.flow("count").input("Go.").run() == {"n": 4}


def test_the_servers_warnings_are_logged(client, world, caplog):
    world.script(says("Ok."))
    client.agent().input("Go.").set(effort="high").run()
    assert "effort: it has no effect without `goal`" in caplog.text
