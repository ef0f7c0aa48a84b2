import json
from collections import Counter
from itertools import count

import pytest

from perdure.runtime.request import ExecutionSpec
from perdure.runtime.tasks.board import Board, BoardPatch, Card
from tests.rig import ROOT, of_type, until
from tests.rig.cast import Cast, done, met, write
from tests.rig.crashes import crashing
from tests.rig.workspaces import refusal
from tests.rig.world import Reply, answers, end, pieces, says

TASK = {"goal": "Report.", "deliverables": ["report.md"], "effort": "low", "strategy": "taskboard"}
READY = done() | {"summary": "The report is ready."}
STUCK = {"status": "blocked", "summary": "There is no action for that."}


def configure(config, world):
    config["models"] |= {
        "small": world.model("small", context_tokens=6000),
        "judge": world.model("judge"),
    }
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT}


def card(id, *depends_on, **more):
    return {"id": id, "objective": id, "depends_on": depends_on} | more


def board(api, id):
    return api.read(f"/v1/executions/{id}/board")


def statuses(api, id):
    return {name: each["status"] for name, each in board(api, id)["cards"].items()}


def acting(**first):
    """A worker that begins each named card with that line. The card `last` writes the report."""

    def work(scene):
        lines = first | {"last": write("report.md", "Roll back by restoring.", mode="append")}
        return done() if scene.results else lines.get(scene.given["your_card"], done())

    return work


def test_cards_run_at_once_and_each_starts_when_its_own_dependencies_end(api, world):
    cards = [card("slow"), card("quick"), card("next", "quick"), card("last", "slow", "next")]
    work = acting(slow=("lookup", {"key": "slow"}), quick=("lookup", {"key": "quick"}))
    cast, gate = (
        Cast(world, plan=lambda scene: {"cards": cards}, work=work),
        world.hold("lookup", key="slow"),
    )
    id = api.create(**TASK, actions=["lookup"])
    until(
        lambda: (
            statuses(api, id)
            == {"slow": "running", "quick": "completed", "next": "completed", "last": "pending"}
        )
    )
    gate.set()
    events = api.events(id, type="instant")
    assert events[-1]["execution"]["task"]["accepted"]
    shown = {
        scene.given["your_card"]: [e["id"] for e in scene.given.get("evidence", ())]
        for scene in cast.scenes["work"]
    }
    assert (shown["next"], sorted(shown["last"])) == (["quick.1"], ["quick.1", "slow.1"])
    rebuilt = {
        each["id"]: each for event in of_type(events, "task.changed") for each in event["cards"]
    }
    assert rebuilt == board(api, id)["cards"]


def test_an_optional_card_may_fail_and_a_required_one_must_be_repaired(api, world):
    def plan(scene):
        if "cards" not in scene.given:
            return {
                "cards": [
                    card("extra", required=False),
                    card("hard"),
                    card("last", "extra", "hard"),
                ]
            }
        if "rejected" not in scene.seen.text:
            return {"cards": [card("other")], "drop": ["hard"]}
        return {"cards": [card("hard", objective="easier")]}

    cast = Cast(world, plan=plan, work=acting(extra=STUCK, hard=STUCK))
    execution = api.run(**TASK)
    assert statuses(api, execution["id"]) == {
        "extra": "failed",
        "hard": "completed",
        "last": "completed",
    }
    assert execution["task"]["artifact_status"] == "degraded"
    assert "not dropped" in cast.scenes["plan"][-1].seen.text
    assert Counter(scene.given["your_card"] for scene in cast.scenes["work"]) == {
        "extra": 2,
        "hard": 2,
        "easier": 1,
        "last": 2,  # it writes, and then reports
    }


@pytest.mark.parametrize(
    ("patch", "why"),
    [
        ({"base_revision": 0}, "revision 1"),
        ({"cards": [card("b", "c"), card("c", "b")]}, "wait for each other"),
        ({"cards": [card("b", "nobody")]}, "unknown card"),
        ({"cards": [card("b", criteria=["c7"])]}, "unknown criterion"),
        ({"cards": [card("b"), card("b")]}, "same id"),
        ({"cards": [card("a", status="completed")]}, "cannot become"),
        ({"cards": [card("a", required=False)]}, "is required"),
    ],
)
def test_the_board_refuses_a_bad_patch_whole(patch, why):
    board = Board.of(ExecutionSpec(goal="x"), [BoardPatch(cards=[Card(id="a", objective="a")])])
    before = board.model_copy(deep=True)
    with pytest.raises(ValueError, match=why):
        board.apply(BoardPatch(**{"base_revision": 1} | patch))
    assert board == before


def test_auto_picks_the_loop_and_asks_no_planner(api, world):
    cast = Cast(world)
    execution = api.run(**TASK | {"strategy": "auto"})
    [choice] = of_type(api.events(execution["id"]), "strategy.chosen")
    assert (choice["strategy"], execution["task"]["strategy"]) == ("loop", "loop")
    assert (execution["status"], list(cast.scenes)) == ("completed", ["work", "verify"])


def test_auto_without_a_goal_asks_no_model_to_choose(api, world):
    world.script(says("ok"), says({"tasks": []}), says("ok"))
    for request, why in (
        ({"actions": ["lookup"]}, "with actions"),
        ({"dag": {"plan": "auto"}}, "no need"),
    ):
        [choice] = of_type(api.events(api.create(input="x", **request)), "strategy.chosen")
        assert (choice["strategy"], why in choice["reason"]) == ("direct", True)


def test_a_new_attempt_cannot_repeat_a_write_unless_a_person_says(api, world):
    Cast(world, work=lambda scene: STUCK if scene.results else ("charge", {"amount": 5}))
    id = api.run(**TASK, actions=["charge"])["id"]
    assert "made this very call before" in api.pending(id)[0]["prompt"]
    cancelled = api.send_json(f"/v1/executions/{id}/cancel")
    assert (len(world.acted["charge"]), cancelled["task"]["accepted"]) == (1, False)


@pytest.mark.parametrize(
    ("effort", "stages"),
    [
        ("once", {"plan": 1, "work": 1, "verify": 1}),
        ("fast", {"plan": 3, "work": 6, "verify": 1}),
        ("medium", {"plan": 6, "work": 18, "reflect": 12, "verify": 1}),
    ],
)
def test_effort_bounds_the_repairs(api, world, effort, stages):
    verdict = {"verdicts": [{"criterion": "c1", "reason": "No.", "met": False}]}
    cast = Cast(world, work=lambda scene: STUCK, verify=lambda scene: verdict)
    assert api.run(**TASK | {"strategy": "flat", "effort": effort})["status"] == "failed"
    assert {stage: len(scenes) for stage, scenes in cast.scenes.items()} == stages


def test_high_effort_studies_first_and_reviews_each_card_with_each_stages_own_model(space, world):
    space.put("notes.md", b"The report needs a rollback plan.")
    opinions = iter([True, False, True])
    cast = Cast(
        world,
        work=lambda scene: (
            done("notes.md") if "Find out" in scene.given["your_card"] else Cast.work(None, scene)
        ),
        reflect=lambda scene: {"good_enough": next(opinions), "advice": "Say more."},
    )
    models = {"verifier": "judge", "researcher": "small"}
    assert space.api.run(**TASK | {"effort": "max"}, workspace=space.name, stage_models=models)[
        "task"
    ]["accepted"]
    study = cast.scenes["work"][0].seen
    assert (study.body["model"], "workspace_write" in study.text) == ("small", False)
    assert "rollback plan" in cast.scenes["plan"][0].seen.text
    assert "Say more." in cast.scenes["work"][-1].given["earlier_attempts"][0]
    assert cast.scenes["verify"][0].seen.body["model"] == "judge"


@pytest.mark.parametrize("strategy", ["flat", "loop"])
def test_a_long_card_stays_inside_the_models_window(api, world, strategy):
    turns = count()
    world.results["lookup"].extend([answers("漢" * 3000)] * 15)
    Cast(
        world,
        work=lambda scene: ("lookup", {"key": "k"}) if next(turns) < 15 else READY,
        verify=lambda scene: {"verdicts": [met("c1", "answer", "The report is ready")]},
    )
    assert api.run(goal="Read.", actions=["lookup"], model="small", strategy=strategy)["task"][
        "accepted"
    ]
    for request in world.requests:
        messages = request.body["messages"]
        assert sum(len((message["content"] or "").encode()) for message in messages) <= 12_000
        asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert asked == [
            message["tool_call_id"] for message in messages if message["role"] == "tool"
        ]


def test_guidance_is_stored_applied_at_the_next_turn_and_is_no_evidence(space, world):
    def work(scene):
        record = space.items("records", collection="guidance")[0]["id"] if scene.results else None
        script = [
            ("lookup", {"key": "a"}),
            ("workspace_read", {"id": record}),
            ("workspace_retrieve", {"query": "Oslo"}),
        ]
        return [*script, write("report.md", "Roll back by restoring."), done(record)][
            len(scene.results)
        ]

    api, gate = space.api, world.hold("lookup")
    cast = Cast(world, work=work, cite=lambda scene: {"citations": [{"number": 1, "evidence": []}]})
    id = api.create(**TASK, actions=["lookup"], workspace=space.name)
    until(lambda: world.acted["lookup"])
    path, key = f"/v1/executions/{id}/guidance", {"idempotency-key": "k"}
    assert [
        api.post(path, json={"text": "Use Oslo."}, headers=key).status_code for _ in range(2)
    ] == [202, 202]
    gate.set()
    assert api.finish(id)["task"]["accepted"]
    assert cast.scenes["work"][1].seen.body["messages"][-1]["content"] == "[GUIDANCE]\nUse Oslo."
    assert [(r["content"], r["source"]) for r in space.items("records")] == [
        ("Use Oslo.", {"author": "admin"})
    ]
    assert (
        "Use Oslo"
        not in cast.scenes["verify"][0].seen.text + api.get(f"/v1/executions/{id}/evidence").text
    )
    assert refusal(api.post(path, json={"text": "Late."})) == (409, "execution_ended")


def test_guidance_that_comes_during_the_verdict_earns_another_round(api, world):
    gate = world.gate()
    verdict = json.dumps({"verdicts": [met("c1", "report.md", "Roll back by")]})
    cast = Cast(world, verify=lambda scene: Reply([gate, *pieces(verdict, 999), *end()]))
    id = api.create(**TASK | {"strategy": "direct"})
    until(lambda: cast.scenes["verify"])
    api.send_json(f"/v1/executions/{id}/guidance", text="Be brief.")
    gate.set()
    assert api.finish(id)["task"]["accepted"]
    assert cast.scenes["work"][-1].given["guidance"] == ["Be brief."]


async def test_a_task_killed_at_any_commit_repeats_no_finished_model_call_or_card(cluster, world):
    cards = [card("a"), card("b"), card("last", "a", "b")]
    Cast(
        world,
        plan=lambda scene: {"cards": cards},
        work=acting(a=("lookup", {"key": "a"}), b=done("nothing")),
        cite=lambda scene: {"citations": [{"number": 1, "evidence": []}]},
    )
    async with crashing(cluster.new_database(), world.config()) as worker:
        services, undisturbed = worker.services, None
        for commit in count():
            execution, has_crashed = await worker.run(
                TASK | {"actions": ["lookup"]}, None, commit or None
            )
            events = [
                json.loads(e.data)
                for e in await services.executions.list_events("default", execution.id, 0, 9999)
            ]
            finished = Counter(
                e["step"] for e in of_type(events, "model.finished") if not e["error"]
            )
            revisions = [event["revision"] for event in of_type(events, "task.changed")]
            _, report = await services.workspaces.open_unchecked("default", execution.id).read(
                "report.md", 99
            )
            outcome = execution.task, finished, revisions, report
            assert outcome == (undisturbed := undisturbed or outcome), (
                f"after a crash at commit {commit}"
            )
            if commit and not has_crashed:
                break
    assert (commit > 15, execution.task.accepted) == (True, True)


def test_the_board_shows_waiting_guidance_and_ends_with_a_cancel(api, world):
    gate = world.gate()

    def work(scene):
        return Reply([gate]) if scene.results else write("report.md", "Half.")

    cast = Cast(world, work=work, plan=lambda scene: {"cards": [card("a"), card("b", "a")]})
    id = api.create(**TASK)
    until(lambda: len(cast.scenes["work"]) == 2)
    api.send_json(f"/v1/executions/{id}/guidance", text="Be brief.")
    assert [each["text"] for each in board(api, id)["waiting_guidance"]] == ["Be brief."]
    api.send_json(f"/v1/executions/{id}/cancel")
    ended = board(api, id)
    assert (ended["phase"], ended["waiting_guidance"]) == ("ended", [])
    assert statuses(api, id) == {"a": "cancelled", "b": "skipped"}
    assert [(each["status"], each["bytes"]) for each in ended["artifacts"]] == [("written", 5)]
