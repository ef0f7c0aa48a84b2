"""Fetching an attachment or a page through the egress guard."""

import asyncio

from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Interrupted, Response, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.runtime.agent.attachments import MAX_BYTES, DownloadFailed
from perdure.runtime.context import Download

TIMEOUT_SECONDS = 60


class ServerBusy(DownloadFailed):
    """The server refused for now, and may have said for how many seconds."""

    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(message, retryable=True)
        self.retry_after = retry_after


async def download(egress: Egress, url: str) -> Download:
    """Fetch a URL that a caller or a model named. Raises DownloadFailed."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), egress.get(url) as response:
            return await _read(response)
    except EgressDenied as denied:
        raise DownloadFailed(str(denied), retryable=False) from None
    except (Unreachable, Interrupted, TimeoutError) as error:
        cause = str(error) or f"It was not fetched within {TIMEOUT_SECONDS} s."
        raise DownloadFailed(cause, retryable=True) from None


async def _read(response: Response) -> Download:
    if not response.is_success:
        message = f"The server answered {response.status_code}."
        if response.status_code in (408, 429) or response.status_code >= 500:
            raise ServerBusy(message, parse_retry_after(response.headers))
        raise DownloadFailed(message, retryable=False)
    if response.headers.get("content-encoding", "identity") != "identity":
        # None was asked for, and a small one can unpack to any size.
        raise DownloadFailed("The server compressed it unasked.", retryable=False)
    content, whole = await response.read_up_to(MAX_BYTES)
    if not whole:
        raise DownloadFailed(f"It is larger than {MAX_BYTES} bytes.", retryable=False)
    return Download(content, response.headers.get("content-type"), response.url)
