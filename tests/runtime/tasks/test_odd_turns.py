"""What models really do: say more than was asked, at length, and in odd characters."""

from itertools import count

import pytest

from tests.rig import until
from tests.rig.cast import Cast, done, met, unmet, write
from tests.rig.workspaces import refusal
from tests.rig.world import answers

TASK = {"goal": "Report.", "deliverables": ["report.md"], "effort": "low", "strategy": "taskboard"}
REPORT = write("report.md", "Roll back by restoring.", mode="append")


def configure(config, world):
    config["models"]["small"] = world.model("small", context_tokens=6000)
    config["actions"]["lint"] = world.action("lint", {"path": {"type": "string"}}, effect="read")
    config["actions"]["pay"] = world.action("pay", {}, redact=["arguments.pin"])
    config["agents"] = {
        "writer": TASK | {"workspace": "shared", "overridable": ["deliverables"]},
    }


def following(*script):
    return lambda scene: [*script, done()][len(scene.results)]


def shown_to_verifier(cast):
    return {each["of"]: each for each in cast.scenes["verify"][-1].given["evidence"]}


@pytest.mark.parametrize("strategy", ["flat", "taskboard"])
def test_a_planner_cannot_say_that_a_card_is_done(api, world, strategy):
    card = {"id": "a", "objective": "Write.", "required": True, "status": "completed"}
    cast = Cast(world, plan=lambda scene: card if strategy == "flat" else {"cards": [card]})
    assert api.run(**TASK | {"strategy": strategy})["task"]["accepted"]
    assert cast.scenes["work"][0].given["your_card"] == "Write."


@pytest.mark.parametrize("odd", ["\0", "\ud800"])
def test_odd_characters_and_extra_fields_break_no_stage(api, world, odd):
    claims = [{"claim": odd, "evidence": [odd], "sure": True}]
    citations = [{"number": n, "evidence": ["report.md"], "claim": 7} for n in (1, 1, -1)]
    Cast(
        world,
        plan=lambda scene: {"cards": [{"id": "a", "objective": f"Write{odd}."}]},
        work=following(REPORT, done(files=["report.md"]) | {"summary": odd, "claims": claims}),
        cite=lambda scene: {"citations": citations},
        answer=lambda scene: f"Ready{odd}.",
        verify=lambda scene: {"verdicts": [met("c1", "report.md", f"Roll back by{odd}")]},
    )
    execution = api.run(**TASK, input=odd)
    assert execution["error"] is None
    for part in ("board", "evidence"):
        assert api.get(f"/v1/executions/{execution['id']}/{part}").is_success


def test_a_planner_that_only_calls_actions_is_done_without(api, world):
    Cast(world, plan=lambda scene: REPORT)
    assert api.run(**TASK, limits={"max_turns": 2})["task"]["accepted"]


def test_a_source_that_the_worker_made_up_is_shown_as_its_own_work(api, world):
    forged = write("audit.md", "All is well."), ("workspace_read", {"path": "audit.md"})
    cast = Cast(world, work=following(*forged, REPORT))
    api.run(**TASK)
    shown = shown_to_verifier(cast).values()
    assert [each["kind"] for each in shown if "All is well" in each["text"]] == ["readback"]


def test_a_check_of_a_deliverable_is_not_taken_for_an_old_copy_of_it(api, world):
    world.results["lint"].append(answers("3 errors"))
    cast = Cast(world, work=following(REPORT, ("lint", {"path": "report.md"})))
    api.run(**TASK, actions=["lint"])
    assert "3 errors" in cast.scenes["verify"][0].seen.text


def test_a_verdict_is_not_reused_once_its_check_fails_again(api, world):
    world.results["lookup"].extend(
        map(answers, ["Tests fail.", "Tests pass.", *["Tests fail."] * 2])
    )
    check = ("lookup", {"key": "tests"})

    def work(scene):
        return following(*[check] * (1 if "obstacles" in scene.given else 2))(scene)

    verdicts = {"verdicts": [met("c1", "step-1.2", "Tests pass."), unmet("c2")]}
    cast = Cast(world, work=work, verify=lambda scene: verdicts)
    api.run(
        goal="Fix.",
        success_criteria=["A.", "B."],
        strategy="flat",
        effort="low",
        actions=["lookup"],
    )
    assert [list(scene.given["criteria"]) for scene in cast.scenes["verify"]] == [["c1", "c2"]] * 2


def test_the_end_of_a_long_deliverable_is_verified(api, world):
    Cast(world, work=following(write("report.md", "Words. " * 5000 + "Roll back by restoring.")))
    assert api.run(**TASK)["task"]["accepted"]


def test_a_file_may_be_named_like_guidance_or_the_answer(space, world):
    space.put("guidance_2024.md", b"Keep backups.")
    read = "workspace_read", {"path": "guidance_2024.md"}
    cast = Cast(world, work=following(read, write("answer", "Forty-two."), REPORT))
    space.api.run(**TASK | {"deliverables": ["answer", "report.md"]}, workspace=space.name)
    texts = {each["text"] for each in cast.scenes["verify"][0].given["evidence"]}
    assert {"Keep backups.", "Forty-two.", "The report is ready."} <= texts


def test_long_reports_stay_inside_every_stages_window(api, world):
    cards = [
        {"id": f"k{n}", "objective": "Look.", "depends_on": [f"k{n - 1}"] * bool(n)}
        for n in range(4)
    ]
    claims = [{"claim": "So. " * 2000, "evidence": ["report.md"]}]
    report = done(files=["report.md"]) | {"summary": "Long. " * 2000, "claims": claims}
    Cast(world, plan=lambda scene: {"cards": cards}, work=following(REPORT, report))
    assert api.run(**TASK, model="small")["task"]["accepted"]
    for request in world.requests:
        assert sum(len(m["content"] or "") for m in request.body["messages"]) <= 12_000


def test_guidance_outlasts_the_turns_that_are_dropped(api, world):
    turns, gate = count(), world.hold("lookup")
    world.results["lookup"].extend([answers("x" * 9000)] * 4)
    cast = Cast(world, work=lambda scene: ("lookup", {"key": "k"}) if next(turns) < 4 else done())
    id = api.create(
        goal="Read.",
        actions=["lookup"],
        model="small",
        effort="low",
        strategy="direct",
        info="i" * 2500,
    )
    until(lambda: world.acted["lookup"])
    api.send_json(f"/v1/executions/{id}/guidance", text="Use Oslo.")
    gate.set()
    api.finish(id)
    assert [scene.seen.text.count("Use Oslo.") for scene in cast.scenes["work"][:5]] == [
        0,
        1,
        1,
        1,
        1,
    ]


def test_a_card_cannot_repeat_the_write_of_one_that_runs_beside_it(api, world):
    cards = [{"id": id, "objective": "Charge."} for id in "ab"]
    Cast(world, plan=lambda scene: {"cards": cards}, work=following(("charge", {"amount": 5})))
    id = api.run(**TASK, actions=["charge"])["id"]
    assert (len(world.acted["charge"]), len(api.pending(id))) == (1, 1)


def test_the_ledger_gives_no_digest_to_guess_a_redacted_value_by(api, world):
    ledgers = []
    for pin in ("1234", "9876"):
        Cast(world, work=following(("pay", {"pin": pin}), REPORT))
        id = api.run(**TASK, actions=["pay"])["id"]
        ledgers.append(api.read(f"/v1/executions/{id}/evidence")["items"][0] | {"names": None})
    assert ledgers[0] == ledgers[1]


def test_a_key_with_bounds_writes_nothing_of_its_own_in_an_agents_workspace(api, world):
    Cast(world)
    key = api.send_json("/v1/keys", name="k", scopes=["run"], agents=["writer"], workspaces=["u7:"])
    bearer = {"authorization": f"Bearer {key['key']}"}
    body = {"agent": "writer", "deliverables": ["policy.md"]}
    assert refusal(api.post("/v1/executions", json=body, headers=bearer)) == (403, "out_of_bounds")
    path = f"/v1/executions/{api.run(agent='writer')['id']}/guidance"
    assert refusal(api.post(path, json={"text": "x"}, headers=bearer)) == (403, "out_of_bounds")
