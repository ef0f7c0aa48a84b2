"""Proxies and odd replies. The test's own loopback server also plays the proxy."""

import asyncio
import gzip
import os
import tracemalloc
from base64 import b64encode
from contextlib import closing, suppress

import pytest

from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable
from tests.rig import free_port
from tests.rig.world import Reply, answers


@pytest.fixture
async def get(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    outbound = Outbound()

    async def get(url, **headers):
        async with outbound.send(url, headers, None) as response:
            return response.status_code

    yield get
    await outbound.close()


@pytest.mark.parametrize("scheme", ["http://", ""])
async def test_a_proxy_is_asked_with_its_password(get, world, monkeypatch, scheme):
    monkeypatch.setenv("HTTP_PROXY", world.url.replace("http://", f"{scheme}me:p%40ss@"))
    world.script(answers({}))
    assert await get(url := f"http://127.0.0.1:{free_port()}/far") == 200
    [seen] = world.requests
    assert (seen.path, "authorization" in seen.headers) == (url, False)
    assert seen.headers["proxy-authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize("spared", ["127.0.0.1", "*", "other.test, 127.0.0.1"])
async def test_no_proxy_spares_a_host(get, world, monkeypatch, spared):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", spared)
    assert await get(f"{world.url}/act/near") == 200


async def test_a_proxy_that_refuses_a_tunnel_has_sent_nothing(get, world, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", world.url)
    with pytest.raises(Unreachable, match="proxy answered 501"):
        await get(f"https://127.0.0.1:{free_port()}/charge")


async def test_a_proxy_setting_never_hands_out_the_users_netrc(get, world, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTPS_PROXY", world.url)
    await get(f"{world.url}/act/page")
    await get(f"{world.url}/act/page", authorization="Bearer ours")
    sent = [seen.headers.get("authorization") for seen in world.acted["page"]]
    assert sent == [None, "Bearer ours"]


async def test_a_reply_with_a_long_header_is_read(get, world):
    world.script(answers({}, content_security_policy="x" * 30_000))
    assert await get(world.url) == 200


async def test_a_password_in_the_url_takes_the_place_of_a_key(get, world):
    await get(world.url.replace("//", "//me:pass@") + "/act/page", Authorization="Bearer unused")
    [seen] = world.acted["page"]
    assert seen.headers["authorization"] == f"Basic {b64encode(b'me:pass').decode()}"


async def test_a_reply_that_was_compressed_unasked_is_unpacked_only_as_far_as_it_is_read(world):
    world.script(Reply([gzip.compress(b"x" * (64 << 20))], headers={"content-encoding": "gzip"}))
    outbound = Outbound()
    tracemalloc.start()
    try:
        async with outbound.send(world.url, {}, None) as response:
            assert await response.read_up_to(3) == (b"xxx", False)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
        await outbound.close()


@pytest.fixture
async def forgetful():
    """A server that offers to keep each connection, and closes it at the second request."""
    bodies = []

    async def serve(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError):
            for is_first in (True, False):
                await reader.readuntil(b"\r\n\r\n")
                bodies.append(body := await reader.readexactly(1))
                if not is_first or body == b"!":
                    return
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n" + body)

    async def post(body, **options):
        async with outbound.send(url, {}, body, **options) as response:
            return (await response.read_up_to(1))[0]

    outbound = Outbound()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield post, bodies
        await outbound.close()


async def test_a_request_that_meets_a_stale_connection_is_sent_again_on_a_new_one(forgetful):
    post, bodies = forgetful
    assert await asyncio.gather(post(b"a"), post(b"a")) == [b"a", b"a"]  # now two are stale
    assert await post(b"b") == b"b"
    assert bodies == [b"a", b"a", b"b", b"b"]


@pytest.mark.parametrize(("warm", "reuse", "sent"), [(1, False, 1), (0, True, 1), (1, True, 2)])
async def test_a_request_that_breaks_a_new_connection_is_not_repeated(forgetful, warm, reuse, sent):
    post, bodies = forgetful
    if warm:
        await post(b"a")
    with pytest.raises(Interrupted):
        await post(b"!", reuse=reuse, method="PUT")
    assert bodies.count(b"!") == sent
