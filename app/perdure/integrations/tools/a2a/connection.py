"""Finding a remote agent's endpoint in its card, and calling its methods."""

from dataclasses import dataclass, replace
from typing import Self

import httpx

from perdure.config.resources import A2aAgentConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import ExpressionFailed
from perdure.core.text import decode_text
from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.integrations.outbound.secrets import redact
from perdure.runtime.actions.action import (
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    RateLimited,
)
from perdure.runtime.actions.artifacts import MAX_READ_BYTES

CARD_PATH = "/.well-known/agent-card.json"
_AFTER_WORK = (-32603, -32006)
"""An internal error, and an invalid response: the agent may have acted before either."""


@dataclass(frozen=True)
class Connection:
    """A remote agent's JSON-RPC endpoint, with the headers of one call."""

    outbound: Outbound
    url: str
    headers: dict[str, str]
    tenant: str | None = None

    @classmethod
    async def open(cls, config: A2aAgentConfig, outbound: Outbound, call: CallContext) -> Self:
        """Read the agent's card. Raises ActionFailed or NotSent."""
        given = {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
        try:
            headers = call.action_context.identity.fill_headers(given) | {"a2a-version": "1.0"}
        except ExpressionFailed as error:
            raise ActionFailed(f"The call was not sent. {error.message}") from None
        headers |= {"traceparent": call.traceparent} if call.traceparent else {}
        base = config.url.removesuffix(CARD_PATH).rstrip("/")
        to_card = cls(outbound, base + CARD_PATH, headers)
        try:
            interface = _choose_interface(await to_card._send(None))
        except OutcomeUnknown as fault:
            raise NotSent(f"Its card cannot be read. {fault}") from None
        try:  # the headers are for the configured host, whichever the card names
            named = httpx.URL(f"{base}/").join(interface["url"])
            url = httpx.URL(base).copy_with(raw_path=named.raw_path)
        except (httpx.InvalidURL, ValueError) as error:
            raise ActionFailed(f"The agent's card has an invalid URL: {error}") from None
        return replace(to_card, url=str(url), tenant=interface.get("tenant"))

    async def call(self, method: str, params: dict[str, Json]) -> dict[str, Json]:
        """Call a method. Raises ActionFailed, NotSent or OutcomeUnknown."""
        params = params | ({"tenant": self.tenant} if self.tenant else {})
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = await self._send(codec.encode(request))
        if isinstance(error := reply.get("error"), dict):
            message = f"The agent answered: {self._hide(codec.as_text(error.get('message')))}"
            raise (OutcomeUnknown if error.get("code") in _AFTER_WORK else ActionFailed)(message)
        if not isinstance(result := reply.get("result"), dict):
            raise OutcomeUnknown("The agent's reply has no result.")
        return result

    async def _send(self, body: bytes | None) -> dict[str, Json]:
        try:
            async with self.outbound.send(self.url, self.headers, body, reuse=False) as response:
                content, _ = await response.read_up_to(MAX_READ_BYTES)
        except Unreachable as error:
            raise NotSent(str(error)) from None
        except Interrupted as error:
            raise OutcomeUnknown(str(error)) from None
        status = response.status_code
        if not response.is_success:
            text = self._hide(decode_text(content[:4000]).text)
            message = f"The agent answered {status}: {text}".removesuffix(": ")
            if status == 429:
                raise RateLimited(message, retry_after=parse_retry_after(response.headers))
            raise (OutcomeUnknown if status >= 500 else ActionFailed)(message)
        try:
            reply = codec.loads_untrusted(content)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise OutcomeUnknown(
                f"The agent's reply is no JSON object of up to {MAX_READ_BYTES} bytes."
            )
        return reply

    def _hide(self, text: str) -> str:
        secrets = [value for name, value in self.headers.items() if name != "a2a-version"]
        return redact(text, secrets)[:1000]


def _choose_interface(card: dict[str, Json]) -> Json:
    interfaces = card.get("supportedInterfaces")
    for each in interfaces if isinstance(interfaces, list) else ():
        match each:
            case {"protocolBinding": "JSONRPC", "url": str(url)} if url.isprintable():
                if str(each.get("protocolVersion", "1")).startswith("1"):
                    return each
    raise ActionFailed("The agent's card offers no JSON-RPC interface of A2A 1.0.")
