"""The TypeScript client, the example page in Chromium, and CORS."""

import pytest

from perdure.config.schema import CorsConfig
from perdure.core.documents import read_document
from tests.rig.pages import examples
from tests.rig.processes import KEY
from tests.rig.relay import relay
from tests.rig.typescript import SOURCE, run
from tests.rig.world import Reply, answers, says

TICKET = {"summary": "<b>Card</b>\u2028declined", "steps": ["Call", "Retry"]}
REJECTED = {"steps": ["wrong", "wrong", "wrong"]}
FIELDS = {"summary": "str", "steps": ["str"]}


def configure(config, world):
    config |= read_document(examples("docs/guides/stream-to-a-browser.md", "yaml")[0].encode())
    config["cors"]["origins"].append(world.url)


def test_the_frontend_page_over_a_network_that_breaks(node, server, api, world):
    world.script(says(REJECTED), says(TICKET))
    cuts, before = [b"HTTP/1.1 202", b"stream.reset"], len(api.read("/v1/executions")["items"])
    with relay(server, cuts) as url:
        shown, ticket = node(f"""
            import {{ openTicket }} from "./dist/server.js";
            import {{ showTicket }} from "./dist/page.js";
            const opened = await openTicket("{url}", "{KEY}", "Help."), shown = [];
            const ticket = await showTicket("{url}", opened, (data) => shown.push(data));
            console.log(JSON.stringify([shown, ticket]));
        """)
    assert not cuts
    assert ticket == shown[-2] == TICKET
    assert shown.index(None, shown.index(REJECTED)) < shown.index({"summary": TICKET["summary"]})
    assert len(api.read("/v1/executions")["items"]) == before + 1


def test_refusals_aborting_and_keys_that_javascript_treats_specially(node, server, api, world):
    odd = {"__proto__": {"a": "b"}, "constructor": "c"}
    world.script(says(odd))
    id = api.create(input="Hi.", output={"schema": {"type": "object"}})
    waiting = api.create(flow={"triggers": [{"when": "start", "steps": [{"sleep": 600}]}]})
    assert node(f"""
        import {{ Perdure }} from "perdure-client";
        const perdure = new Perdure({{ url: "{server.url}", key: "{KEY}" }}), seen = [];
        for await (const {{ event, data }} of perdure.follow("{id}"))
          if (event.type === "field.delta") seen[0] = data;
        await perdure.follow("{id}", {{ token: "wrong" }}).next().catch((e) => seen.push(e.status));
        const stop = new AbortController();
        try {{
          for await (const {{ status }} of perdure.follow("{waiting}", {{ signal: stop.signal }}))
            if (status === "waiting") setTimeout(() => stop.abort());
        }} catch (error) {{ seen.push(error.name); }}
        console.log(JSON.stringify([...seen, (await perdure.cancel("{waiting}")).status]));
    """) == [odd, 401, "AbortError", "cancelled"]


def test_a_cancel_is_forced_only_on_request(node):
    assert node("""
        import { Perdure } from "perdure-client";
        globalThis.fetch = async (url) => Response.json({ query: new URL(url).search });
        const perdure = new Perdure({ url: "http://127.0.0.1", key: "key" });
        const asked = [await perdure.cancel("ex_1"), await perdure.cancel("ex_1", { force: true })];
        console.log(JSON.stringify(asked.map(({ query }) => query)));
    """) == ["", "?force=true"]


def throttled(seconds):
    return answers({"code": "rate_limited", "detail": "Wait."}, 429, retry_after=str(seconds))


def test_a_retry_after_is_waited_for_unless_it_is_long_or_the_tries_are_spent(node, world):
    world.script(throttled(7), answers({"id": "ex_1"}), throttled(61), throttled(8), throttled(9))
    assert node(f"""
        import {{ Perdure }} from "perdure-client";
        const perdure = new Perdure({{ url: "{world.url}", retries: 1 }}), seen = [];
        const later = setTimeout, isAsked = (ms) => [7000, 8000, 9000, 61000].includes(ms);
        globalThis.setTimeout = (work, ms, ...rest) =>
          later(work, isAsked(ms) && seen.push(ms) ? 0 : ms, ...rest);
        const refused = (error) => [error.status, error.code, error.retryAfter];
        seen.push(await perdure.start({{ input: "Hi." }}));
        seen.push(await perdure.get("ex_1").catch(refused));
        seen.push(await perdure.follow("ex_1").next().catch(refused));
        console.log(JSON.stringify(seen));
    """) == [7000, {"id": "ex_1"}, [429, "rate_limited", 61], 8000, [429, "rate_limited", 9]]
    first, again = (seen.headers["idempotency-key"] for seen in world.requests[:2])
    assert first == again


def test_aborting_cuts_a_retry_after_short(node, world):
    world.script(throttled(7))
    assert node(f"""
        import {{ Perdure }} from "perdure-client";
        const perdure = new Perdure({{ url: "{world.url}" }}), stop = new AbortController();
        const later = setTimeout; // The pause never ends by itself.
        globalThis.setTimeout = (work, ms, ...rest) =>
          later(ms === 7000 ? () => stop.abort() : work, ms === 7000 ? 0 : ms, ...rest);
        const following = perdure.follow("ex_1", {{ signal: stop.signal }});
        console.log(JSON.stringify([await following.next().catch((error) => error.name)]));
    """) == ["AbortError"]


def test_the_example_page_in_a_browser_on_another_origin(server, api, world, tmp_path):
    world.script(says(REJECTED), says(TICKET))
    id = api.run(input="Help.", output={"fields": FIELDS})["id"]
    token = api.send_json(f"/v1/executions/{id}/token")["token"]
    page = Reply([(SOURCE / "example.html").read_text()], headers={"content-type": "text/html"})
    world.always = lambda _: page
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    shown = run(
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", *quiet),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(f"--user-data-dir={tmp_path}", "--virtual-time-budget=60000", "--dump-dom"),
        f"{world.url}/example.html#url={server.url}&id={id}&token={token}",
    )
    assert 'role="status">completed<' in shown
    assert "<dt>steps[1]</dt><dd>Retry</dd>" in shown
    assert "&lt;b&gt;Card" in shown
    assert "wrong" not in shown


def test_only_listed_origins_are_allowed(api):
    def allowed(origin):
        asking = {"origin": origin, "access-control-request-method": "POST"}
        asking["access-control-request-headers"] = "authorization, idempotency-key"
        replies = [
            api.options("/v1/executions", headers=asking),
            api.get("/v1/executions/ex_0", headers={"origin": origin}),
        ]
        return [reply.headers.get("access-control-allow-origin") for reply in replies]

    assert allowed("https://shop.example.com") == ["https://shop.example.com"] * 2
    assert allowed("https://shop.example.com.test") == [None, None]


def test_origins_are_read_as_browsers_send_them():
    assert CorsConfig(origins=["HTTPS://Shop.test:443/"]).origins == ["https://shop.test"]
    for wrong in ("shop.test", "https://shop.test/app", "https://*.shop.test", "null"):
        with pytest.raises(ValueError, match="write an origin"):
            CorsConfig(origins=[wrong])
