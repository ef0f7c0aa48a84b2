import json
import subprocess
import sys
from pathlib import Path

from tests.rig.processes import environment
from tests.rig.world import calls, says


def examine(tmp_path, config, *options, **env):
    (tmp_path / "perdure.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "perdure", "doctor", *options]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(**env), capture_output=True, text=True
    )
    return done.returncode, done.stdout


def capable(seen):
    if "tools" in seen.body and len(seen.body["messages"]) == 1:
        return calls(("get_order", {"id": "A7"}))
    return says({"status": "shipped"})


def test_a_model_must_call_a_tool_and_give_a_structured_answer(tmp_path, world):
    def answer(seen):
        if seen.body["model"] == "prosaic" and "tools" not in seen.body:
            return says("It has shipped.")
        return says("OK") if seen.body["model"] == "toolless" else capable(seen)

    world.always = answer
    models = {name: world.model(name) for name in ("capable", "toolless", "prosaic")}
    status, report = examine(tmp_path, {"models": models}, "--json")
    good, toolless, prosaic = json.loads(report)[1:]
    assert (status, good["ok"], toolless["ok"], prosaic["ok"]) == (1, True, False, False)
    assert "set context_tokens" in good["message"]
    assert ("tool_calls: prompt" in toolless["remedy"], "schema_mode" in prosaic["remedy"]) == (
        True,
        True,
    )


def test_it_tries_all_that_is_configured_and_says_how_to_mend_what_fails(tmp_path, world, cluster):
    world.always = capable
    time = {"command": str(Path(sys.executable).with_name("mcp-server-time"))}
    config = world.config() | {"mcp_servers": {"time": time}, "sandbox": True}
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "SKILL.md").write_text("---\nname: notes\ndescription: Notes.\n---\n")
    config["skills"] = {"sources": ["./notes"]}
    status, report = examine(tmp_path, config, PERDURE_DATABASE_URL=cluster.new_database())
    assert status == 0, report
    for line in (
        "database: its schema",
        "model:main",
        "action:refund",
        "mcp:time: 2 tools",
        "skills:./notes: 1 untrusted",
        "isolates files",
    ):
        assert line in report
    assert not world.acted
    config = world.config() | {"sandbox": {"providers": ["trusted_local"], "isolation": "required"}}
    unmigrated = cluster.new_database(migrated=False)
    status, report = examine(tmp_path, config, PERDURE_DATABASE_URL=unmigrated)
    assert (status, report.count("FAIL"), "perdure migrate" in report) == (1, 2, True)
    assert "List another provider" in report
    status, report = examine(tmp_path, config, "--json", PERDURE_DATABASE_URL=unmigrated)
    failed = [finding for finding in json.loads(report) if not finding["ok"]]
    assert (status, [finding["name"] for finding in failed]) == (1, ["database", "sandbox"])
    assert "List another provider" in failed[1]["remedy"]
