"""The strategy `loop`, and what the host does so that a worker need not."""

import asyncio

import pytest

from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay
from tests.rig import of_type, text_of
from tests.rig.cast import Cast, done, met, unmet

TASK = {"goal": "Report.", "deliverables": ["report.md"], "strategy": "loop"}
GOOD = "Roll back by restoring."


def configure(config, world):
    secret = "{{ arguments.path | default('') == 'secret.md' }}"
    config["policy"] = [{"verdict": "deny", "actions": "workspace_read", "when": secret}]


def handing_over(content, path="report.md"):
    return {
        "status": "done",
        "summary": "It is written.",
        "write": [{"path": path, "content": content}],
    }


def quoting(scene):
    """A verifier that cites nothing, and is content only with the good text."""
    if GOOD not in scene.seen.text:
        return {"verdicts": [unmet("c1")]}
    return {"verdicts": [{"criterion": "Report", "reason": "So.", "met": True, "quote": GOOD}]}


def mending(scene):
    """A worker that charges, writes too little, and mends that once it is told."""
    said = [message["content"] or "" for message in scene.seen.body["messages"]]
    items = [{"text": "Charge", "done": True}, {"text": "Add rollback", "done": False}]
    script = [("charge", {"amount": 5}), ("update_checklist", {"items": items})]
    if len(scene.results) < 2:
        return script[len(scene.results)]
    return handing_over(GOOD if said[-1].startswith("[NOT ACCEPTED]") else "Too little.")


@pytest.mark.parametrize("strategy", ["loop", "flat", "taskboard"])
def test_small_files_are_shown_and_a_deliverable_is_handed_over_with_no_tool(
    space, world, strategy
):
    space.put("notes.md", b"THE-NOTES")
    space.put("report.md", b"An old one.")
    cast = Cast(world, work=lambda scene: handing_over(GOOD, "./Report.md"), verify=quoting)
    ran = space.api.run(**TASK | {"strategy": strategy}, workspace=space.name)
    [work] = cast.scenes["work"]
    assert '[FILE "notes.md"]\nTHE-NOTES' in work.seen.body["messages"][0]["content"]
    assert "tools" not in work.seen.body
    assert (ran["task"]["accepted"], space.get("report.md").text) == (True, GOOD)
    assert '{"enum":["report.md"]}' in work.seen.body["messages"][0]["content"]
    assert ran["task"]["criteria"][0]["evidence"] == ["file1@1"]


def test_a_file_that_is_long_or_denied_is_not_shown_and_brings_brief_tools(space, world):
    for path, text in {"long.md": "LONG " * 3000, "secret.md": "HUSH", "short.md": "SHORT"}.items():
        space.put(path, text.encode())
    cast = Cast(world, work=lambda scene: handing_over(GOOD), verify=quoting)
    space.api.run(**TASK, workspace=space.name, effort="low")
    [work] = cast.scenes["work"]
    assert [word for word in ("LONG", "HUSH", "SHORT") if word in work.seen.text] == ["SHORT"]
    assert work.given["other_files"] == ["secret.md", "long.md"]
    tools = {tool["function"]["name"]: tool["function"] for tool in work.seen.body["tools"]}
    assert list(tools["workspace_retrieve"]["parameters"]["properties"]) == ["query"]
    assert "workspace_glob" not in tools


def test_findings_go_back_into_the_same_conversation(api, world):
    cast = Cast(world, work=mending, verify=quoting)
    ran = api.run(**TASK, actions=["charge"])
    before, after = (scene.seen.body["messages"] for scene in cast.scenes["work"][-2:])
    assert after[: len(before)] == before
    assert after[-1]["content"].endswith("It is lacking.\nStill on your checklist: Add rollback")
    assert (len(cast.scenes["work"]), len(cast.scenes["verify"]), len(world.acted["charge"])) == (
        4,
        2,
        1,
    )
    assert (ran["text"], ran["task"]["response"]) == ("It is written.",) * 2
    events = api.events(ran["id"])
    answer = [event for event in events if event.get("answer")]
    assert (text_of(answer), len(of_type(answer, "stream.reset"))) == ("It is written.", 1)
    assert len(api.read(f"/v1/executions/{ran['id']}/board")["checklist"]) == 2
    export = ExecutionExport(**api.read(f"/v1/executions/{ran['id']}/export"))
    assert asyncio.run(replay(export, {}, {}, {})).differences == []


def test_the_host_asks_no_verifier_while_a_file_is_missing_or_its_agent_has_given_up(api, world):
    replies = iter([done(files=["report.md"]), {"status": "blocked", "summary": "No source."}])
    cast = Cast(world, work=lambda scene: next(replies))
    ran = api.run(**TASK)
    told = cast.scenes["work"][1].seen.body["messages"][-1]["content"]
    assert "report.md was not written." in told
    assert "Put a file's whole content in `write`." in told
    assert (ran["error"]["code"], list(cast.scenes)) == ("task_not_accepted", ["work"])
    assert "No source." in ran["error"]["message"]


def test_a_task_names_its_own_file_and_replaces_no_source(space, world):
    space.put("source.md", b"Ours.")
    replies = iter([handing_over("Gone.", "source.md"), handing_over(GOOD, "out/plan.md")])
    Cast(world, work=lambda scene: next(replies), verify=quoting, answer=lambda scene: {"n": 1})
    ran = space.api.run(goal="Report.", workspace=space.name, output={"fields": {"n": "int"}})
    assert [(a["path"], a["status"]) for a in ran["task"]["artifacts"]] == [
        ("out/plan.md", "written")
    ]
    assert (ran["data"], ran["task"]["response"]) == ({"n": 1}, "It is written.")
    assert space.get("source.md").text == "Ours."


def test_a_planner_is_given_the_ids_and_may_still_name_a_criterion_by_its_text(api, world):
    criteria = ["It covers rollback.", "It is short."]
    step = {"objective": "Write it.", "criteria": ["it covers rollback", "2"]}
    verdicts = {"verdicts": [met(id, "report.md", "Roll back by") for id in ("c1", "C2")]}
    cast = Cast(world, plan=lambda scene: step, verify=lambda scene: verdicts)
    ran = api.run(**TASK | {"strategy": "flat"}, success_criteria=criteria)
    [plan] = cast.scenes["plan"]
    assert '{"enum":["c1","c2"]}' in plan.seen.body["messages"][0]["content"]
    [card] = api.read(f"/v1/executions/{ran['id']}/board")["cards"].values()
    assert (ran["status"], card["criteria"]) == ("completed", ["c1", "c2"])


def test_the_verifier_is_told_which_figures_have_no_source(space, world):
    space.put("sales.csv", b"Q1,1200,350\nQ2,1350,400")
    report = handing_over(f"{GOOD} Q1 was 1,200, of which 350 online. Q4 was 1,800.")
    report["write"].append({"path": "sales.csv", "content": "Q1,1200,350\nQ2,1350,400\n"})
    cast = Cast(world, work=lambda scene: report, verify=quoting)
    space.api.run(**TASK, workspace=space.name)
    assert [scene.given["figures_in_no_source"] for scene in cast.scenes["verify"]] == [["1,800"]]
    assert (len(cast.scenes["work"]), len(space.items("versions/sales.csv"))) == (1, 1)


@pytest.mark.parametrize("strategy", ["loop", "taskboard"])
def test_work_whose_facts_are_missing_is_not_accepted(api, world, strategy):
    report = handing_over(GOOD) | {"status": "facts_missing", "summary": "No room is named."}
    cast = Cast(world, work=lambda scene: report, verify=quoting)
    ran = api.run(**TASK | {"strategy": strategy}, effort="low")
    assert '{"enum":["done","facts_missing"]}' in cast.scenes["work"][0].seen.text.replace("\\", "")
    assert ran["error"]["code"] == "task_not_accepted"
    assert "No room is named." in ran["error"]["message"]


def test_a_verdict_repeats_its_criterion_unless_that_is_long_or_needs_escapes(api, world):
    criteria = ["It covers rollback.", "It is " + "very " * 50 + "short.", 'It has "Risks".']
    verdicts = [met(name, "report.md", GOOD) for name in (criteria[0], "c2", "c3")]
    cast = Cast(
        world, work=lambda scene: handing_over(GOOD), verify=lambda _: {"verdicts": verdicts}
    )
    ran = api.run(**TASK, success_criteria=criteria)
    [verify] = cast.scenes["verify"]
    assert (
        '{"enum":["It covers rollback.","c2","c3"]}' in verify.seen.body["messages"][0]["content"]
    )
    assert ran["task"]["accepted"]


@pytest.mark.parametrize(
    ("content", "quote", "is_accepted"),
    [
        ("7002\n\n7004\n", "7002", True),
        ("7002\n\n7004\n", "700", False),
        ("7002\n\n7004\n", "", False),
        ("7002\n\n7004\n", "7004\\n7002", True),
        ("7002\n\n7004\n", "7002\n7003", False),
        ("12\n34\n", "12 34", True),
        pytest.param(GOOD * 100, GOOD * 100 + " It is safe.", False, id="an invented ending"),
        ("Customer data is not encrypted at rest.", "Customer data is\nencrypted at rest.", False),
        ("Is it encrypted?\nNo\nAre there backups?\nYes", "Is it encrypted?\nYes", False),
    ],
)
def test_a_quote_is_one_passage_or_whole_lines(api, world, content, quote, is_accepted):
    verdict = {"criterion": "c1", "reason": "So.", "met": True, "quote": quote}
    Cast(world, work=lambda _: handing_over(content), verify=lambda _: {"verdicts": [verdict]})
    assert api.run(**TASK, effort="low")["task"]["accepted"] is is_accepted


def test_a_loop_that_gives_up_before_it_has_read_anything_is_sent_back_once(space, world):
    space.put("long.md", b"LONG " * 3000)
    cast = Cast(world, work=lambda scene: {"status": "facts_missing", "summary": "Not given."})
    ran = space.api.run(goal="Name the room.", workspace=space.name)
    first, second = cast.scenes["work"]
    assert "Use your tools to look" in first.seen.text
    assert "Read or search the workspace" in second.seen.body["messages"][-1]["content"]
    assert (ran["error"]["code"], list(cast.scenes)) == ("task_not_accepted", ["work"])


def test_the_final_response_is_written_with_the_shown_files_in_view(space, world):
    space.put("policy.md", b"THE-POLICY")
    cast = Cast(world, work=lambda scene: handing_over(GOOD), verify=quoting)
    space.api.run(**TASK | {"strategy": "flat"}, workspace=space.name)
    assert ["THE-POLICY" in scene.seen.text for scene in cast.scenes["answer"]] == [True]
