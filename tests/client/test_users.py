"""End users and conversations, through the Python and the TypeScript client."""

import asyncio

import pytest

from perdure.client import AsyncClient, Client, ExecutionFailed, Refused
from tests.rig import ROOT
from tests.rig.processes import KEY
from tests.rig.relay import relay
from tests.rig.world import Reply, calls, pieces, refuses, says

HISTORY = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]


def configure(config, world):
    headers = {"x-shop": "{{ user }} {{ context.plan }} {{ secrets.shop }}"}
    own = {"approval": "always", "approvers": {"user": True}, "headers": headers}
    config["plugins"] = ["tests.rig.users_plugin"]
    config["actions"]["close"] = world.action("close", {}, **own)
    config["agents"] = {"chat": {"actions": ["close", "ask_user"], "guards": {"input": ["mask"]}}}
    return {"PYTHONPATH": ROOT, "PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}


@pytest.fixture
def client(server, api):
    with Client(server.url, KEY) as client:
        yield client


@pytest.fixture
def script(node, server, api):
    """Runs a script that has a backend's `perdure`, and `open` for a user's conversation."""
    return lambda body, url=server.url: node(f"""
        import {{ Conversation, Perdure }} from "perdure-client";
        const perdure = new Perdure({{ url: "{server.url}", key: "{KEY}" }}), seen = [];
        const grant = {{ agents: ["chat"], context: {{ plan: "gold" }}, secrets: {{ shop: "s" }} }};
        const mint = async (user) => (await perdure.users.token(user, grant)).token;
        const open = (user, options) => new Conversation(
          new Perdure({{ url: "{url}", token: () => mint(user) }}),
          {{ agent: "chat", session: "main", ...options }});
        const until = (chat, check) => new Promise((resolve) => {{
          const look = () => check(chat.getSnapshot()) && resolve(chat.getSnapshot());
          chat.subscribe(look), look();
        }});
        const settle = (chat) => until(chat, (now) => !now.isAnswering);
        const show = ({{ turns }}) => turns.map((t) => [t.question, t.answer, t.status]);
        const finish = async (id) => {{ for await (const _ of perdure.follow(id)); }};
        {body}
        console.log(JSON.stringify(seen));
    """)


def test_python_acts_for_a_user_and_renews_a_secret(client, world):
    world.script(calls(("close", {})), says("Closed."))
    run = client.agent("chat").user("a@b c").context(plan="gold").secrets(shop="old")
    run = run.input("Close it.").start()
    run.wait()
    assert run.renew_secrets(shop="new") == ["shop"]
    run.guide("BE-BRIEF")
    assert client.inbox.list(user="nobody") == []
    [item] = client.inbox.list(user="a@b c")
    assert client.inbox.approve(item.id, on_behalf_of="a caller").on_behalf_of == "a caller"
    assert run.result() == "Closed."
    assert world.acted["close"][0].headers["x-shop"] == "a@b c gold new"
    assert "BE-BRIEF" in world.requests[1].text
    assert run.rate(-1, "Rude.").feedback.comment == "Rude."
    assert [each.id for each in client.executions(user="a@b c", feedback="negative")] == [run.id]


def test_python_seeds_mends_edits_limits_and_erases(client, world):
    session = client.sessions.put("s", user="py", title="T", metadata={"a": 1}, history=HISTORY)
    assert (session.title, session.metadata, session.turns) == ("T", {"a": 1}, 1)
    world.script(refuses(400), says("Mended."), says("Edited."))
    ask = client.agent("chat").user("py").session("s", on_busy="alongside")
    failed = ask.input("One.").start()
    failed.wait()
    retry = failed.retry(in_session=True)
    assert retry.result() == "Mended."
    ask.input("Two.").replaces(retry.id).run()
    turns = client.sessions.turns("s", user="py", order="newest")
    assert [turn.messages[-1].text for turn in turns] == ["Edited.", "Hello."]
    assert client.sessions.list(user="py", order="recent") == [client.sessions.get("s", user="py")]
    assert client.users.set_limits("py", max_tokens_per_day=9).limits["max_tokens_per_day"] == 9
    assert client.users.get("py").has_own_limits
    assert not client.users.drop_limits("py").has_own_limits
    assert client.users.memories("py") == []
    client.sessions.put("other", user="py")
    assert client.sessions.delete("other", user="py").name == "other"
    erased = client.users.delete("py")
    assert (erased.sessions, erased.executions) == (1, 3)


def test_python_reads_the_public_view(client, server, world):
    token = client.users.token("pub", ["chat"], context={"plan": "p"}, secrets={"shop": "s"})
    world.script(calls(("close", {})), says("Closed."), refuses(400))
    with Client(server.url, token=token) as user:
        run = user.agent("chat").session("main").input("Close it.").start()
        [wait] = run.wait(30).waiting_on
        assert [item.id for item in user.inbox.list()] == [wait.inbox_id]
        user.inbox.approve(wait.inbox_id)
        assert list(run.stream())[-1].text == run.result() == "Closed."
        assert "usage" not in run.rate(1).model_fields_set
        assert user.sessions.turns("main")[0].feedback.score == 1
        with pytest.raises(ExecutionFailed):
            user.agent("chat").input("Again.").run()
        assert [each.status for each in user.executions()] == ["failed", "completed"]


async def test_python_fetches_one_new_token_for_requests_refused_together(client, server):
    tokens = [client.users.token("fresh", ["chat"]), "expired"]

    async def fetch():
        return tokens.pop()

    async with AsyncClient(server.url, token=fetch) as user:
        assert await asyncio.gather(*(user.sessions.list() for _ in range(3))) == [[]] * 3
    assert tokens == []
    async with AsyncClient(server.url, token=lambda: "wrong") as user:
        with pytest.raises(Refused) as refusal:
            await user.sessions.list()
    assert refusal.value.status == 401


def test_typescript_explains_and_mends_a_run(script, world, api):
    for system in ("OLD", "NEW"):
        api.put("/v1/agents/clerk", json={"system": system})
    world.script(refuses(400), says("Forked."), says("Retried."))
    assert script("""
        const { agents } = perdure;
        const { id } = await perdure.start({ agent: "clerk@1", input: "ORD-5521" });
        await finish(id);
        seen.push((await perdure.search({ q: "ord-5521" })).items.map((each) => each.id === id));
        seen.push((await agents.label("clerk", "prod", 2)).labels);
        const fork = await perdure.fork(id, { agent: "clerk@prod" });
        await finish(fork.id);
        seen.push((await perdure.requests(fork.id)).items[0].messages[0].content.includes("NEW"));
        await agents.unlabel("clerk", "prod");
        seen.push((await agents.revisions("clerk")).items.map((d) => [d.revision, d.labels]));
        seen.push((await perdure.retryFailed({ agent: "clerk" })).retried);
        await finish((await perdure.get(id)).retried_by);
    """) == [[True], {"prod": 2}, True, [[2, {}], [1, {}]], 1]


def test_typescript_as_a_backend(script, world):
    world.script(calls(("close", {})), refuses(400), says("Mended."))
    assert script(f"""
        const user = "t@s x", {{ sessions, users, inbox }} = perdure;
        await sessions.put("s", {{ title: "T", history: {HISTORY} }}, {{ user }});
        const {{ id }} = await perdure.start({{ agent: "chat", input: "Go.", session: "s", user,
          context: {{ plan: "gold" }}, secrets: {{ shop: "old" }} }});
        for await (const {{ status }} of perdure.follow(id)) if (status === "waiting") break;
        seen.push(await perdure.renewSecrets(id, {{ shop: "new" }}));
        await perdure.guide(id, "BE-BRIEF");
        const [item] = (await inbox.list({{ user, action: ["close", "other"] }})).items;
        seen.push((await inbox.approve(item.id, {{ on_behalf_of: "a caller" }})).on_behalf_of);
        const late = await inbox.decide({{ ids: [item.id], decision: "deny" }});
        if (late.items[0].error.code !== "already_resolved") throw new Error("It was denied.");
        await finish(id);
        await finish((await perdure.retry(id, {{ in_session: true }})).id);
        const {{ items }} = await sessions.turns("s", {{ user, order: "newest" }});
        seen.push(items.map((turn) => turn.messages.at(-1).text));
        seen.push((await perdure.list({{ user }})).items.map((each) => each.status));
        seen.push((await sessions.get("s", {{ user }})).title);
        await users.setLimits(user, {{ max_starts_per_minute: 5 }});
        seen.push((await users.get(user)).limits.max_starts_per_minute);
        seen.push((await users.dropLimits(user)).has_own_limits);
        seen.push((await users.delete(user)).sessions);
        seen.push(await users.delete("..").catch((error) => error.name));
    """) == [
        *({"names": ["shop"]}, "a caller", ["Mended.", "Hello."], ["completed", "failed"]),
        *("T", 5, False, 1, "TypeError"),
    ]
    assert world.acted["close"][0].headers["x-shop"] == "t@s x gold new"
    assert "BE-BRIEF" in world.requests[1].text


def test_typescript_fetches_one_new_token_for_requests_refused_together(script, server):
    assert script(f"""
        const tokens = [await mint("fresh"), "expired"];
        const user = new Perdure({{ url: "{server.url}", token: () => tokens.pop() }});
        const pages = await Promise.all([1, 2, 3].map(() => user.sessions.list()));
        const refused = new Perdure({{ url: "{server.url}", token: () => "wrong" }});
        seen.push(pages.length, tokens, await refused.inbox.list().catch((error) => error.status));
    """) == [3, [], 401]


def test_a_conversation_pages_backwards_and_edits_an_earlier_turn(script, api, world):
    history = [{"role": role, "content": n} for n in "12345" for role in ("user", "assistant")]
    api.put("/v1/sessions/main?user=pager", json={"history": history}).raise_for_status()
    world.script(says("Two."))
    assert script("""
        const chat = open("pager", { pageSize: 2 });
        for (const step of ["load", "loadEarlier", "loadEarlier", "loadEarlier"]) {
          await chat[step]();
          const { turns, hasEarlier } = chat.getSnapshot();
          seen.push([turns.map((turn) => turn.question).join(""), hasEarlier]);
        }
        const before = chat.getSnapshot();
        await chat.edit(before.turns[1].key, "two");
        const after = await settle(chat);
        seen.push(show(after), before.turns.length, after.turns[0] === before.turns[0]);
    """) == [
        *(["45", True], ["2345", True], ["12345", False], ["12345", False]),
        *([["1", "1", "completed"], ["two", "Two.", "completed"]], 5, True),
    ]


def test_a_conversation_shows_what_was_typed_until_the_guards_have_run(script, server, world):
    world.script(says("Noted, thank you."))
    cuts = [b"HTTP/1.1 202", b"execution.completed"]
    with relay(server, cuts) as url:
        questions, turns, was_lost = script(
            """
            const chat = open("typist"), snapshots = [];
            chat.subscribe(() => snapshots.push(chat.getSnapshot()));
            await chat.send("It is 123-45-6789.");
            await until(chat, (now) => !now.isAnswering && now.turns[0].isQuestionStored);
            await chat.load();
            seen.push([...new Set(snapshots.map((each) => each.turns[0].question))]);
            seen.push(show(chat.getSnapshot()), snapshots.some((each) => each.isReconnecting));
            """,
            url,
        )
    assert questions == ["It is 123-45-6789.", "It is [id]."]
    assert (turns, was_lost) == ([["It is [id].", "Noted, thank you.", "completed"]], True)


def test_a_conversation_goes_on_beside_a_confirmation_and_stops_only_the_answer(script, world):
    endless = Reply([*pieces("Well"), world.gate()])
    world.script(calls(("close", {})), endless, says("Left open."))
    stopped, reloaded, last = script("""
        const chat = open("busy");
        await chat.send("Close it.");
        await settle(chat);
        await chat.send("Meanwhile?");
        await until(chat, (now) => now.turns[1].answer);
        await chat.stop();
        seen.push(show(await settle(chat)));
        chat.close();
        const again = open("busy");
        await again.load();
        const { turns } = again.getSnapshot();
        seen.push(show({ turns }));
        await again.deny(turns[0].pending[0].id, "NO-THANKS");
        const [first] = (await until(again, (now) => now.turns[0].status === "completed")).turns;
        seen.push([first.answer, first.answeredBy, first.pending]);
    """)
    assert stopped == reloaded
    assert [turn[::2] for turn in stopped] == [
        ["Close it.", "waiting"],
        ["Meanwhile?", "cancelled"],
    ]
    assert last == ["Left open.", "chat", []]
    assert "NO-THANKS" in world.requests[2].text


def test_a_conversation_with_a_message_that_is_refused_or_blocked(script):
    assert script("""
        const wrong = open("blocked", { agent: "other" });
        seen.push(await wrong.send("Hi.").catch((error) => error.status));
        seen.push(show(wrong.getSnapshot()));
        const chat = open("blocked"), again = open("blocked");
        await chat.send("FORBIDDEN");
        const ended = await settle(chat);
        await again.load();
        seen.push(show(ended), ended.turns[0].errorCode, show(again.getSnapshot()));
    """) == [403, [], [["FORBIDDEN", "", "failed"]], "guard_blocked", [[None, "", "failed"]]]
