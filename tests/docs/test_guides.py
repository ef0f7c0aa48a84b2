"""The tutorial and the guides, followed as they are printed. Only their addresses are changed."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rig import free_port, samples
from tests.rig.pages import PRINTED_URL, examples, named_files
from tests.rig.processes import KEY, Process, environment
from tests.rig.storage import program, reachable_folder
from tests.rig.world import SECRET, calls, says

TUTORIAL = "docs/tutorial.md"


def terminal(world, url):
    """The variables of a reader who has activated the virtual environment and has a model."""
    return {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PERDURE_URL": url,
        "OPENAI_BASE_URL": f"{world.url}/v1",
        "OPENAI_MODEL": "m",
        "OPENAI_API_KEY": SECRET,
        "no_proxy": "*",
    }


def run_script(script, folder, variables):
    """Stop at the first command that fails, and end whatever the script left running."""
    program("curl")
    script = script.replace(PRINTED_URL, variables["PERDURE_URL"])
    assert ":8420" not in script
    with (folder / "printed").open("w") as printed:
        shell = subprocess.Popen(
            [program("bash"), "-euc", script],
            cwd=folder,
            env=environment(**variables),
            stdout=printed,
            stderr=printed,
            start_new_session=True,
        )
    try:
        shell.wait(600)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    said = (folder / "printed").read_text()
    assert shell.returncode == 0, said
    return said


def ledger(folder):
    return [line.split()[:2] for line in (folder / "refunds.log").read_text().splitlines()]


@pytest.fixture
def home():
    home = reachable_folder()
    yield home
    shutil.rmtree(home, ignore_errors=True)


def test_the_tutorial(home, world):
    program("openssl")
    for order, amount in (("B2", 25), ("A7", 140)):
        world.script(
            calls(("look_up", {"order": order})),
            calls(("refund", {"order": order, "amount": amount})),
            says({"summary": f"Refunded {order}.", "risk": "low"}),
        )
    world.script(*(says({"summary": text, "risk": "low"}) for text in ("It is 25.", "It was.")))
    _install, create, *rest = examples(TUTORIAL, "sh")
    saving = [f"cat > {name} <<'END'\n{text}END\n" for name, text in named_files(TUTORIAL).items()]
    port = free_port()
    script = "".join([create, *saving, *rest])
    script = script.replace("perdure serve", f"perdure serve --port {port}")
    (clone := home / "clone").mkdir()
    variables = terminal(world, f"http://127.0.0.1:{port}") | {"PERDURE_DATA_DIR": home / "data"}

    said = run_script(script, clone, variables)

    assert "exit code 3" in said
    assert ledger(home / "support-service") == [["B2", "25.0"], ["A7", "140.0"]]
    assert "low: It was.\n" in said
    assert "It is 25." in world.requests[-1].text


@pytest.fixture
def follow(cluster, world):
    """Save a guide's files over the tutorial's, start a server on them, and run its commands."""
    server = Process({}, cluster.new_database())
    server.env |= terminal(world, server.url) | {"ANTHROPIC_API_KEY": SECRET}
    (server.home / "perdure.json").unlink()

    def follow(guide, changes=(), script=()):
        page = f"docs/guides/{guide}.md"
        for name, text in (named_files(TUTORIAL) | named_files(page)).items():
            for printed, ours in changes:
                text = text.replace(printed, ours)
            (server.home / name).write_text(text)
        server.start()
        variables = server.env | {"PERDURE_API_KEY": KEY}
        commands = "".join(examples(page, "sh"))
        for printed, ours in script:
            commands = commands.replace(printed, ours)
        return run_script(commands, server.home, variables)

    follow.server = server
    yield follow
    server.close()


def test_approving_risky_actions(follow, world):
    too_much, refund = ({"order": "A7", "amount": amount} for amount in (1400, 140))
    world.script(calls(("refund", too_much)), calls(("refund", refund)), says("Refunded."))
    assert "exit code 3" in follow("approve-risky-actions")
    assert "by bank transfer" in world.requests[1].text
    assert ledger(follow.server.home) == [["A7", "120.0"]]
    [item] = follow.server.api.read("/v1/inbox")["items"]
    assert (item["resolved_by"], item["required_roles"]) == ("dana", ["finance"])


def test_approving_leaves_an_older_item_waiting(follow, world):
    older, refund = ({"order": order, "amount": 140} for order in ("B2", "A7"))
    world.script(calls(("refund", older)), calls(("refund", refund)), says("Refunded."))
    earlier = 'perdure run --agent support "Refund B2." --no-wait || true'
    follow("approve-risky-actions", script=[("DANA=", f"{earlier}\nDANA=")])
    assert ledger(follow.server.home) == [["A7", "120.0"]]
    [item] = follow.server.api.read("/v1/inbox", status="pending")["items"]
    assert item["arguments"] == older


def test_adding_tools(follow, world):
    order, time = {"order": "A7"}, {"timezone": "UTC"}
    world.script(
        calls(("track", order), ("time__get_current_time", time), ("reship", order)), says("Sent.")
    )
    said = follow("add-tools", [("http://127.0.0.1:9000", f"{world.url}/act")])
    assert said.count("success: ") == 3
    assert [seen.path for seen in world.acted["parcels"]] == ["/act/parcels/A7"]


def test_connecting_a_model(follow, world):
    def reply(seen):
        if "Say hello" in seen.text:
            return says("Hello to you, dear reader.")
        if seen.body.get("tools") and "shipped" not in seen.text:
            return calls(("get_order", {"id": "A7"}))
        return says({"status": "shipped"})

    world.always = reply
    changes = [
        ("http://127.0.0.1:11434", world.url),
        ("provider: anthropic", f"base_url: {world.url}/hosted/v1"),
    ]
    said = follow("connect-a-model", changes)
    assert said.count("calls tools and gives structured answers") == 2
    assert "Hello to you, dear reader." in said


def test_a_flow_that_waits_and_undoes(follow):
    said = follow("wait-and-undo")
    assert "The reservations were released" in said
    assert sorted((follow.server.home / "warehouse.log").read_text().splitlines()) == [
        *(f"released {sku}" for sku in ("chair", "rug")),
        *(f"reserved {sku}" for sku in ("chair", "desk", "lamp", "rug")),
        "shipped A7",
    ]


def test_writing_a_workflow(follow, world):
    world.script(says({"order": "A7", "amount": 40}))
    said = follow("write-a-workflow")
    assert re.search(r"waiting: signal arrived.*\nexit code 3", said)
    assert 'success: credit {"order": "A7", "credited": 40.0}' in said
    assert "Refunded 40.0 for A7." in said


def test_answering_from_documents(follow, world):
    (office := follow.server.home / "office").mkdir()
    notice = "Either party may end the lease with three months of notice."
    (office / "lease.pdf").write_bytes(samples.pdf("The rent is 900 a month.", notice))
    (office / "budget.xlsx").write_bytes(samples.workbook(Costs=[["Item", "Sum"], ["Rent", 900]]))
    (office / "plan.pptx").write_bytes(samples.slides(("Growth", "We hire in May.")))
    world.script(says("Three months (lease.pdf, page 2)."))
    said = follow("answer-from-documents")
    upload, search, sources = examples("docs/guides/answer-from-documents.md", "text")
    assert all(printed in said for printed in (upload.splitlines()[-1], search, sources))
    assert re.search(r"page\W+2", world.requests[0].text)


def test_debugging_a_run(follow, world):
    world.script(says("Use the label."), says("Please use the label."))
    said = follow("debug-a-run")
    assert "The carrier does not answer." in said
    assert "Please use the label." in said
    assert "Differences: 0." in said
    assert ledger(follow.server.home) == [["B2", "25.0"]]


def test_changing_a_prompt(follow, world):
    def reply(seen):
        if "charged twice" in seen.text or seen.body["messages"][-1]["role"] == "tool":
            return says("Done.")
        return calls(("refund", {"order": "B2", "amount": 25}))

    world.always = reply
    edit = r"sed -i '/expect_calls/,$d' cases.yaml; printf '%s' '{}' >> cases.yaml"
    [expected] = examples("docs/guides/change-a-prompt.md", "text")
    comparing = 'store "Refund only'
    said = follow("change-a-prompt", script=[(comparing, f"{edit.format(expected)}\n{comparing}")])
    assert re.search(r"clerk@prod .* 0% .*\nclerk@2 .* 100% ", said), said
    assert ledger(follow.server.home) == [["B2", "25.0"]]
