"""The guard allows 127.0.0.1. Everything that must stay out of reach listens on 127.0.0.2."""

import socket
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from perdure.config.resources import SearchConfig
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.tools.web.chromium import Chromium
from perdure.integrations.tools.web.search import WebSearch
from perdure.runtime.actions.action import ActionFailed
from tests.rig.samples import pdf
from tests.rig.storage import program
from tests.rig.tools import use
from tests.rig.world import Reply, answers, refuses

PROSE = " ".join(f"Sentence {n} tells of the café, at some length." for n in range(60))


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["browse"] = {"max_chars": 2000, "chromium": False}
    config["search"] = {"url": f"{world.url}/act/searx"}


def page(content, type="text/html", status=200, **headers):
    return Reply([content], status, headers={"content-type": type} | headers)


@pytest.fixture
def forbidden():
    if sys.platform != "linux":
        pytest.skip("only Linux answers on 127.0.0.2")
    with (
        socket.create_server(("127.0.0.2", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(tcp.getsockname())
        yield f"127.0.0.2:{tcp.getsockname()[1]}"
        tcp.setblocking(False)
        for untouched in (tcp.accept, lambda: udp.recv(1, socket.MSG_DONTWAIT)):
            with pytest.raises(BlockingIOError):
                untouched()


@pytest.fixture
def browse(api, world):
    def browse(*replies, **arguments):
        world.results["page"].extend(replies)
        record = use(api, world, "browse", {"url": f"{world.url}/act/page"} | arguments)
        return record["error"]["message"] if record["error"] else record["result"]

    return browse


def test_a_page_becomes_its_main_text_a_part_at_a_time(browse, world):
    html = f"""<html><head><meta charset=windows-1252><title>Menu</title></head><body>
               <nav>Cookies</nav><article><p>See <a href=more>more</a> here.</p>
               <p>{PROSE}</p></article></body></html>"""
    served = page(html.encode("cp1252"))
    first = browse(page("", status=302, location="/act/page/moved"), served)
    assert (first["title"], first["url"], len(first["text"])) == (
        "Menu",
        f"{world.url}/act/page/moved",
        2000,
    )
    assert f"[more]({world.url}/act/page/more)" in first["text"]
    assert "Cookies" not in first["text"]
    last = browse(served, offset=first["next_offset"])
    assert (
        last["text"].endswith("59 tells of the café, at some length."),
        last["next_offset"],
    ) == (True, None)


def test_documents_are_read_too_and_failures_say_why(browse):
    assert browse(page(pdf("Revenue"), "application/pdf"))["text"].strip() == "Revenue"
    assert "not text" in browse(page(bytes(range(256)), "image/png"))
    assert "404" in browse(refuses(404))
    assert "no browser" in browse(page("<div id=app></div><script src=a.js></script>"))["note"]


def test_neither_a_url_nor_a_redirect_gets_past_the_guard(browse, forbidden):
    assert "egress.allow" in browse(url=f"http://{forbidden}/")
    assert "egress.allow" in browse(page("", status=302, location=f"http://{forbidden}/"))
    assert "not an http" in browse(url="file:///etc/hostname")


def test_a_page_that_needs_its_scripts_gets_a_real_browser(spawn, world):
    config = world.config() | {
        "egress": {"allow": ["127.0.0.1"]},
        "browse": {"chromium": program("chromium")},
    }
    script = "fetch('/act/data').then(r => r.json()).then(d => app.innerText = 'Total: ' + d.n * 7)"
    world.results["page"].extend([page(f"<div id=app></div><script>{script}</script>")] * 2)
    world.results["data"].append(answers({"n": 6}))
    result = use(spawn(config).start().api, world, "browse", {"url": f"{world.url}/act/page"})[
        "result"
    ]
    assert (result["text"], result["rendered"]) == ("Total: 42", True)


async def test_everything_that_the_browser_asks_for_goes_through_the_guard(world, forbidden):
    looked_up = []

    async def resolve(host):
        looked_up.append(host)
        return ["127.0.0.2"] if host == "inner.test" else []

    named = f"inner.test:{forbidden.partition(':')[2]}"
    world.results["page"].append(
        page(f"""<iframe src="http://{forbidden}/"></iframe><link rel=stylesheet href="https://{named}/">
        <script>
        fetch('http://{named}/'); new WebSocket('ws://{forbidden}/'); navigator.sendBeacon('http://{forbidden}/');
        new Worker(URL.createObjectURL(new Blob(["fetch('http://{forbidden}/')"])));
        const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{forbidden}'}}]}});
        peer.createDataChannel('x'); peer.setLocalDescription();
        document.write('<b>' + 'ran'.toUpperCase());
        </script>""")
    )
    browser = Chromium(program("chromium"), Egress(["127.0.0.1/32"], Outbound(), resolve))
    html, blocked = await browser.render(f"{world.url}/act/page")
    assert (b"<b>RAN" in html, blocked) == (True, [forbidden, named])
    assert set(looked_up) == {"inner.test"}  # it calls nobody on its own account


def test_a_search_sends_its_query_as_one_value(api, world):
    found = {"title": "T", "url": "https://example.com", "content": "S", "engine": "x"}
    world.results["searx"].extend([refuses(429), answers({"results": [found] * 3}), refuses(403)])
    record = use(api, world, "search", {"query": "a&format=html é", "limit": 1})
    assert record["result"] == {
        "results": [{"title": "T", "url": "https://example.com", "snippet": "S"}]
    }
    assert parse_qs(urlsplit(world.acted["searx"][1].path).query) == {
        "q": ["a&format=html é"],
        "format": ["json"],
    }
    assert "search.formats" in use(api, world, "search", {"query": "x"})["error"]["message"]


@pytest.mark.parametrize(
    ("engine", "reply", "header"),
    [
        ("brave", {"web": {"results": [{"url": "u", "description": "S"}]}}, "x-subscription-token"),
        ("tavily", {"results": [{"url": "u", "content": "S"}]}, "authorization"),
    ],
)
async def test_other_engines_give_the_same_shape(world, engine, reply, header):
    world.results["engine"].append(answers(reply))
    config, outbound = (
        SearchConfig(engine=engine, url=f"{world.url}/act/engine", api_key="k-123"),
        Outbound(),
    )
    assert await WebSearch(config, outbound, {}).search("x", 5) == [
        {"title": "", "url": "u", "snippet": "S"}
    ]
    assert world.acted["engine"][0].headers[header].endswith("k-123")
    await outbound.close()


@pytest.mark.parametrize("status", [429, 503])
def test_browse_and_search_heed_retry_after(api, world, browse, status):
    assert "a wait of 900 s" in browse(refuses(status, retry_after="900"))
    world.results["searx"].append(refuses(status, retry_after="900"))
    record = use(api, world, "search", {"query": "rye"})
    assert (record["tries"], "a wait of 900 s" in record["error"]["message"]) == (1, True)


async def test_a_search_falls_back_until_an_engine_finds_something(world):
    def engine(name):
        return {"engine": name, "url": f"{world.url}/act/{name}/api.php"}

    feed = (
        '<feed xmlns="http://www.w3.org/2005/Atom"><title>Query</title><entry><id>u</id>'
        "<title>Rye\n  bread</title><summary> S &amp; T </summary></entry></feed>"
    )
    article = {"title": "Rye", "pageid": 7, "snippet": '<span class="searchmatch">Rye</span> &amp;'}
    nothing = answers({"query": {"search": []}})
    world.results["searxng"].extend([refuses(503), answers({"results": []}), refuses(403)])
    world.results["wikipedia"].extend([answers({"query": {"search": [article]}}), nothing, nothing])
    world.results["arxiv"].extend([page(feed, "application/atom+xml"), page("<feed")])
    config = SearchConfig(**engine("searxng"), fallback=[engine("wikipedia"), engine("arxiv")])
    search = WebSearch(config, outbound := Outbound(), {}).search
    url = f"{world.url}/act/wikipedia/index.php?curid=7"
    assert await search("rye", 5) == [{"title": "Rye", "url": url, "snippet": "Rye &"}]
    assert await search('rye" OR', 5) == [{"title": "Rye bread", "url": "u", "snippet": "S & T"}]
    [asked] = parse_qs(urlsplit(world.acted["arxiv"][0].path).query)["search_query"]
    assert asked == 'all:"rye" AND all:"OR"'
    with pytest.raises(ActionFailed, match=r"searxng: .*403.* arxiv: .*unusable"):
        await search("rye", 5)
    await outbound.close()
