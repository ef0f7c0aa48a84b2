"""The guard on every URL that comes from a caller or a model.

The host is resolved here, every address is checked, and the connection goes to an address that was
checked. So a name cannot resolve one way for the check and another for the request.
"""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address

import httpx

from perdure.integrations.outbound.http import Outbound, Response, Unreachable

MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
IpAddress = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[Sequence[str]]]

_GLOBAL_V6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Not all Python versions know that the first is reserved. The second is Azure's host agent.
_NOT_PUBLIC = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


class EgressDenied(Exception):
    """Nothing was sent to that URL."""


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


class Egress:
    """An HTTP client that reaches only public addresses and those that are allowed."""

    def __init__(self, allow: Sequence[str], outbound: Outbound, resolver: Resolver = resolve):
        """Set up the guard.

        `allow` holds ranges, such as `10.0.0.1/32`, and host names, which may start with `*`.
        """
        self._ranges = [ipaddress.ip_network(entry) for entry in allow if "/" in entry]
        self._names = [entry for entry in allow if "/" not in entry]
        self._outbound = outbound
        self._resolve = resolver

    def check(self, url: str) -> httpx.URL:
        """Raise EgressDenied for what can be told without resolving its host."""
        try:
            parsed = httpx.URL(url)
            is_web = parsed.scheme in ("http", "https") and parsed.host
        except (httpx.InvalidURL, UnicodeError):
            is_web = False
        if not is_web or not 0 < (parsed.port or 80) < 65_536:
            raise EgressDenied("It is not an http:// or https:// URL.")
        if parsed.userinfo:
            raise EgressDenied("The URL may not hold a user name or a password.")
        with suppress(ValueError):
            self._require_allowed(parsed.host, ipaddress.ip_address(parsed.host))
        return parsed

    async def resolve_allowed(self, url: str) -> list[IpAddress]:
        """Return the addresses at which a URL's host may be reached.

        Raises EgressDenied or Unreachable.
        """
        host = self.check(url).raw_host.decode()
        with suppress(ValueError):
            return [ipaddress.ip_address(host)]
        try:
            found = [ipaddress.ip_address(address) for address in await self._resolve(host)]
        except (OSError, UnicodeError):
            found = []
        if not found:
            raise Unreachable(f"Cannot resolve {host}.")
        if not any(fnmatchcase(host.rstrip("."), name) for name in self._names):
            for address in found:
                self._require_allowed(host, address)
        return found

    @asynccontextmanager
    async def send(
        self, url: str, headers: Mapping[str, str], body: bytes | None, *, method: str | None = None
    ) -> AsyncIterator[Response]:
        """Send a request as `Outbound.send` does, following no redirect.

        Raises EgressDenied too.
        """
        parsed = self.check(url)
        addresses = await self.resolve_allowed(url)
        headers = {**headers, "host": parsed.netloc.decode()}
        async with AsyncExitStack() as stack:
            for address in addresses:
                sending = self._outbound.send(
                    str(parsed.copy_with(host=str(address))),
                    headers,
                    body,
                    method=method,
                    reuse=False,
                    unpack=False,  # a small body could unpack to any size
                    tls_name=parsed.raw_host.decode() if parsed.scheme == "https" else None,
                )
                with suppress(Unreachable):
                    response = await stack.enter_async_context(sending)
                    break
            else:
                raise Unreachable(f"Cannot connect to {parsed.netloc.decode()}.")
            response.url = url
            yield response

    @asynccontextmanager
    async def get(self, url: str) -> AsyncIterator[Response]:
        """GET a URL, following redirects and guarding each."""
        for _ in range(MAX_REDIRECTS + 1):
            async with self.send(url, {"accept": "*/*"}, None) as response:
                if response.status_code not in _REDIRECTS or "location" not in response.headers:
                    yield response
                    return
            try:
                url = str(httpx.URL(url).join(response.headers["location"]))
            except (httpx.InvalidURL, ValueError):
                raise EgressDenied("It redirects to something that is not a URL.") from None
        raise EgressDenied(f"It redirects more than {MAX_REDIRECTS} times.")

    def _require_allowed(self, host: str, address: IpAddress) -> None:
        address = _unwrap_ipv4(address)
        if not _is_public(address) and not any(address in allowed for allowed in self._ranges):
            raise EgressDenied(
                f"{host} is not a public address, and egress.allow does not list it."
            )


def _unwrap_ipv4(address: IpAddress) -> IpAddress:
    """Return the IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFF_FFFF)
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IpAddress) -> bool:
    if isinstance(address, IPv6Address) and address not in _GLOBAL_V6:
        return False
    is_reserved = address.is_multicast or any(address in each for each in _NOT_PUBLIC)
    return address.is_global and not is_reserved
