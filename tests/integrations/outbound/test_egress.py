"""Connections go only to this test's own loopback server. Other addresses are only judged."""

import pytest

from perdure.config.schema import EgressConfig
from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Outbound, Unreachable
from tests.rig.world import Reply, answers

NAMES = {"files.test": ["127.0.0.1"], "inner.test": ["127.0.0.1"], "none.test": []}


@pytest.fixture
async def guard():
    outbound = Outbound()

    def guard(*allow, names=NAMES):
        async def resolver(host):
            guard.lookups.append(host)
            return names[host]

        return Egress(EgressConfig(allow=list(allow)).allow, outbound, resolver)

    guard.lookups = []
    yield guard
    await outbound.close()


def at(world, host):
    return world.url.replace("127.0.0.1", host)


def moved(to):
    return Reply([], 302, headers={"location": to})


async def fetch(egress, url):
    async with egress.get(url) as response:
        return (await response.read_up_to(1000))[0]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.2", "0.0.0.0", "10.1.2.3", "172.16.0.9", "192.168.7.7", "169.254.7.7"),
        *("100.64.0.9", "192.0.0.9", "224.0.0.9", "255.255.255.255"),
        *("::", "::1", "fe80::7", "fd00::7", "ff02::7", "fec0::7"),
        *("::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::"),
    ],
)
async def test_an_address_that_is_not_public_is_refused_even_among_public_ones(guard, address):
    egress = guard(names={"a.test": ["11.0.0.1", address]})
    for host in ("a.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(EgressDenied, match=r"egress\.allow"):
            await egress.resolve_allowed(f"http://{host}/")


async def test_public_and_listed_addresses_pass(guard):
    listed = ["11.0.0.1", "2a00::1", "10.1.2.3", "::ffff:10.1.0.1"]
    egress = guard(
        "10.1.0.0/16", "*.Corp.test", names={"a.test": listed, "b.corp.test": ["fd00::7"]}
    )
    assert len(await egress.resolve_allowed("https://a.test/")) == 4
    assert len(await egress.resolve_allowed("https://B.corp.test/")) == 1


@pytest.mark.parametrize(
    "url", ["file:///etc/hostname", "ftp://files.test/", "http://", "http://a:b@files.test/", "x\0"]
)
def test_only_plain_web_urls_pass(guard, url):
    with pytest.raises(EgressDenied):
        guard().check(url)


async def test_the_connection_goes_to_the_address_that_was_checked(guard, world):
    world.script(answers("ok"))
    assert await fetch(guard("files.test"), url := at(world, "files.test")) == b'"ok"'
    assert (guard.lookups, world.requests[0].headers["host"]) == (["files.test"], url[7:])


async def test_a_name_that_resolves_to_loopback_gets_no_request(guard, world):
    with pytest.raises(EgressDenied):
        await fetch(guard(), at(world, "files.test"))
    assert world.requests == []


@pytest.mark.parametrize("host", ["inner.test", "127.0.0.1"])
async def test_every_redirect_is_checked(guard, world, host):
    world.script(moved("/next"), moved(at(world, host) + "/secret"))
    with pytest.raises(EgressDenied, match=host):
        await fetch(guard("files.test"), at(world, "files.test"))
    assert [seen.path for seen in world.requests] == ["/", "/next"]


async def test_redirects_end(guard, world):
    world.always = lambda seen: moved("/again")
    with pytest.raises(EgressDenied, match="more than 5"):
        await fetch(guard("127.0.0.1"), world.url)


async def test_a_name_with_no_address_is_unreachable(guard):
    with pytest.raises(Unreachable):
        await fetch(guard(), "http://none.test/")
