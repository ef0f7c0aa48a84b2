"""Perdure's way to do what the examples in Agently's release notes do, one function for each.

Most take a `perdure.client.Client`. The server runs with the perdure.yaml beside this file, and
tests/docs/test_from_agently.py shows a call of each.
"""

from perdure import flows

# Agently 4.1.3


def route_one_turn(client, skills_url, find_order, find_parcel):
    writing = client.skills.install(skills_url, subpath="letters", trust=True)
    shape = {
        "cause": (str, "why the parcel is late", True),
        "steps": ([str], "what the shop should do", "not_null"),
    }
    return (
        client.agent()
        .actions([find_order, find_parcel], define=True)
        .skills(writing, mode="model_decision")
        .dag(plan="auto", max_tasks=6)
        .input({"order": "A7", "complaint": "It has not come."})
        .output(shape)
        .run()
    )


def follow_a_submitted_dag(client, tasks, show):
    run = client.agent().dag(tasks).input("rye flour").start()
    for update in run.stream(type="instant"):
        show(update.path, update.value)
    return run.result(), run.get()


def choose_among_skills(client, skills_url):
    folders = ("letters", "slides")
    skills = [client.skills.install(skills_url, subpath=each, trust=True) for each in folders]
    shape = {
        "agenda": (dict, "the sessions of each day", True),
        "invitation": (str, "what guests are sent", True),
    }
    request = client.agent().skills(skills, mode="model_decision").effort("normal")
    return request.input("Plan a two-day baking course.").output(shape).run()


def mount_a_skills_http_server(client, skills_url):
    crm = client.skills.install(skills_url, subpath="crm", trust=True)
    return client.agent().skills(crm, mode="required")


def allow_a_skills_local_server(client, skills_url):
    local = client.skills.install(skills_url, subpath="local", trust=True)
    return client.agent().skills(local, mode="required").set(auto_allow=True)


def use_a_configured_mcp_server(client):
    return client.agent().actions("files__*")


def use_an_mcp_server_by_url(client, url, token):
    client.define.mcp_server("crm", url, headers={"x-token": token})
    return client.agent().actions("crm__*")


def work_with_effort(client):
    shape = {
        "verdict": ("open|wait", "whether the shop can open", True),
        "blockers": ([str], "what stands in the way", True),
    }
    request = client.agent().skills("inspection", mode="required").effort("normal")
    return request.input("Decide whether the new shop can open.").output(shape).run()


def use_your_own_strategy(client):
    return client.workflow("second_opinion").input("Review the hygiene plan.").run()


def stream_a_planned_dag(client, show):
    shape = {"advice": (str, "whether to lease", True), "doubts": ([str], "open points", True)}
    request = client.agent().dag(plan="auto", max_tasks=6).output(shape)
    for update in request.input("Weigh the corner site.").start().stream(type="instant"):
        if update.delta:
            show(update.path, update.delta)


def choose_a_model(client):
    small = client.agent().model("small")
    return small.input("Sum up the outage.").output({"gist": (str, "one line", True)}).run()


def override_the_model_once(agent):
    return agent.model("large").input("Write to the customer.").run()


def choose_models_by_stage(client):
    stages = {"planner": "large", "executor": "small", "verifier": "large", "finalizer": "large"}
    return client.agent().set(stage_models=stages)


# Agently 4.1.4


def answer_directly(client):
    shape = {"gist": (str, "one line", True), "urgency": ("low|high", "how soon to act", True)}
    run = client.agent().input("The oven is cold.").output(shape).strategy("direct").start()
    return run.result(), run.get()


def work_toward_a_goal(client):
    criteria = ["It says how to undo the move.", "Each claim rests on a file."]
    run = (
        client.agent()
        .workspace("move")
        .goal("Report on moving the bakery.", success_criteria=criteria)
        .effort("medium")
        .strategy("auto")
        .output({"gist": (str, "one line", True), "risks": ([str], "the main ones", True)})
        .start()
    )
    return run.result(), run.get().task


def deliver_from_a_taskboard(client, show):
    task = client.agent().workspace("survey").strategy("taskboard").draft()
    task.goal("Fill in the supplier survey.", success_criteria=["A Markdown file has the answers."])
    task.output({"file": (str, "the path of the answers", True)})
    run = task.start()
    for update in run.stream(type="instant"):
        show(update.path, update.value)
    return run.result(), run.get().task


def guide_a_task(client):
    task = client.agent().workspace("shift").strategy("flat")
    run = task.goal("Write the shift's handover.", "It has the latest news.").start()
    run.guide("Mention the broken mixer.")
    return run.result(), run.get().task


def store_and_find_records(client):
    notes = client.workspace("notes")
    text = "The cafe wants its deliveries before seven."
    notes.records.put("memory", text, kind="wish", tags=["cafe"], source={"by": "phone"})
    found = notes.retrieve(
        "When to deliver?", tags=["cafe"], sources=["records", "files"], chars=4000
    )
    exact = notes.grep("seven", filters={"collection": "memory", "kind": "wish"})
    return found, exact


def remember_in_a_session(client):
    return client.agent().workspace("notes").session("counter").set(memory=True)


def run_a_flow(client):
    run = client.flow("claim").input({"claim": "C9", "amount": 120}).start()
    run.seal()
    return run.result()


def work_toward_a_goal_with_a_skill(client):
    return (
        client.agent()
        .workspace("opening")
        .skills("inspection")
        .goal("Decide whether the new shop can open.", success_criteria=["It names each blocker."])
        .effort("medium")
        .output(
            {"verdict": ("open|wait", "the decision", True), "blockers": ([str], "if any", True)}
        )
        .run()
    )


# Agently 4.1.4.7


def call_async_code_from_a_sync_handler(client):
    return client.flow(flows.Flow().on_start(flows.call("count_stock"))).input("rye").run()


def run_code_in_a_sandbox(client):
    return client.agent().actions("python")


def read_the_reasoning(client):
    run = client.agent().input("Why wait?").start()
    return run.result(), run.get().reasoning


def see_what_the_model_was_sent(run):
    return run.requests()
