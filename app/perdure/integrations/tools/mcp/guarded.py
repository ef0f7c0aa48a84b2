"""The egress guard, for the MCP SDK's HTTP client."""

import httpx2

from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Unreachable


class GuardedTransport(httpx2.AsyncHTTPTransport):
    """A transport whose every request, a redirected one too, goes to an address just checked."""

    def __init__(self, egress: Egress) -> None:
        super().__init__()
        self._egress = egress

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            *others, last = await self._egress.resolve_allowed(str(request.url))
        except (EgressDenied, Unreachable) as error:
            raise httpx2.ConnectError(str(error), request=request) from None
        for address in others:
            try:
                return await super().handle_async_request(_readdress(str(address), request))
            except httpx2.ConnectError:
                continue
        return await super().handle_async_request(_readdress(str(last), request))


def _readdress(address: str, request: httpx2.Request) -> httpx2.Request:
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
    )
