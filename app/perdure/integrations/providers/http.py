"""A server that speaks a wire protocol: the request, the stream, and what each status means."""

import asyncio
from functools import lru_cache
from urllib.parse import urlsplit, urlunsplit

from perdure.config.models import ModelConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.outbound.http import Interrupted, Outbound, Response, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.integrations.providers.anthropic import AnthropicMessages
from perdure.integrations.providers.anthropic_clouds import BearerMessages, VertexMessages
from perdure.integrations.providers.errors import read_refusal
from perdure.integrations.providers.openai_chat import OpenAIChat
from perdure.integrations.providers.openai_responses import OpenAIResponses
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.reading import ReplyReader
from perdure.integrations.providers.sse import DONE, EventSplitter
from perdure.integrations.providers.wire import Decoder, WireProtocol
from perdure.runtime.models.model import ModelFault, OnDelta, Reply, RequestReport

WIRES: dict[str, WireProtocol] = {
    "openai": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": AnthropicMessages(),
}
MAX_REPLY_BYTES = 256 << 20
"""On the wire, where each token comes wrapped in about 200 bytes."""


def choose_wire(config: ModelConfig) -> WireProtocol:
    """Return the protocol of an alias's built-in provider, as its cloud speaks it."""
    if config.provider != "anthropic" or config.credentials is None:
        return WIRES[config.provider]
    return VertexMessages() if config.credentials.cloud == "google" else BearerMessages()


class HttpProvider:
    """The Provider for one alias at an HTTP server."""

    def __init__(self, wire: WireProtocol, outbound: Outbound) -> None:
        self._wire = wire
        self._outbound = outbound
        self._named: ModelConfig | None = None

    async def resolve_config(self, config: ModelConfig, key: str | None) -> ModelConfig:
        if config.model is None and self._named is None:
            self._named = config.model_copy(
                update={"model": await self._fetch_first_model(config, key)}
            )
        return self._named or config

    async def complete(self, call: ProviderCall, on_delta: OnDelta, report: RequestReport) -> Reply:
        config = call.config
        wire = self._wire
        if call.protocol != config.provider:
            wire = WIRES.get(call.protocol, wire)
        body, decoder = wire.encode(call)
        reader = ReplyReader(decoder, on_delta, config)
        url = self._build_url(config, wire.build_path(config))
        headers = self._build_headers(config, call.key)
        sending = self._outbound.send(url, headers, codec.encode(body))
        response: Response | None = None
        report.billable = True
        try:
            async with reader.enforce_deadlines(report), sending as response:
                if not response.is_success:
                    report.billable = False
                    raise await _read_fault(response)
                await _Body(response, decoder, reader).read(config.stream)
        except Unreachable as error:
            report.billable = False
            raise ModelFault(str(error), kind="unreachable") from None
        except Interrupted as error:
            if decoder.finish_reason is None:
                # A proxy in front of a server that is down may accept a connection, and close it.
                raise ModelFault(str(error), kind=None if response else "unreachable") from None
        except ModelFault as fault:
            if fault.status and not decoder.has_begun:  # a refusal, though it came in the stream
                report.billable = False
            raise
        return await reader.finish()

    async def _fetch_first_model(self, config: ModelConfig, key: str | None) -> str:
        sending = self._outbound.send(
            self._build_url(config, "/models"), self._build_headers(config, key), None
        )
        try:
            async with asyncio.timeout(config.timeouts.first_event), sending as response:
                if not response.is_success:
                    raise await _read_fault(response, " when asked which models it has")
                body, _ = await response.read_up_to(16 << 20)
            names = [str(model["id"]) for model in codec.loads(body)["data"]]
            return next(name for name in names if "embed" not in name.lower())
        except (Unreachable, Interrupted, TimeoutError) as error:
            cause = str(error) or "No list of models came within the first_event time-out."
            raise ModelFault(cause, kind="unreachable") from None
        except (ValueError, LookupError, TypeError, StopIteration):
            message = "No `model` is configured, and the server lists none."
            raise ModelFault(message, retryable=False) from None

    def _build_url(self, config: ModelConfig, path: str) -> str:
        return join_url(config.base_url or self._wire.default_base_url, path)

    def _build_headers(self, config: ModelConfig, key: str | None) -> dict[str, str]:
        own = {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
        return self._wire.build_headers(key) | own


class _Body:
    """A successful response's body: a stream or a whole reply, whichever was asked for."""

    def __init__(self, response: Response, decoder: Decoder, reader: ReplyReader) -> None:
        self._response = response
        self._decoder = decoder
        self._reader = reader

    async def read(self, asked_to_stream: bool) -> None:
        is_json = self._response.headers.get("content-type", "").startswith("application/json")
        try:
            if asked_to_stream and not is_json:
                await self._read_stream()
            else:
                await self._read_whole()
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            message = f"The reply is not in the provider's format ({cause})."
            raise ModelFault(message, retryable=True) from None

    async def _read_whole(self) -> None:
        body, whole = await self._response.read_up_to(MAX_REPLY_BYTES)
        if not whole:
            raise _build_too_large_fault()
        if body.lstrip().startswith((b"data:", b"event:")):  # a stream under the wrong type
            splitter = EventSplitter()
            await self._on_events(splitter.feed(body) + splitter.close())
            return
        self._decoder.on_whole(codec.loads(body))
        self._decoder.done = True
        await self._reader.forward()

    async def _read_stream(self) -> None:
        splitter = EventSplitter()
        size = 0
        while chunk := await self._response.read_some():
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise _build_too_large_fault()
            if events := splitter.feed(chunk):
                await self._on_events(events)
            if self._decoder.done:
                return
            if self._decoder.may_work_unseen:
                self._reader.keep_alive()
        await self._on_events(splitter.close())

    async def _on_events(self, events: list[Json]) -> None:
        decoder = self._decoder
        progress = False
        for event in events:
            if event is DONE:
                decoder.done = True
            elif isinstance(event, dict) and event.get("type") == "keepalive":
                decoder.may_work_unseen = True  # Responses sends these only while it works
            elif isinstance(event, dict) and event.get("type") != "ping":
                decoder.on_event(event)
                progress = True
        if progress and (decoder.has_begun or decoder.finish_reason):
            await self._reader.forward()


def _build_too_large_fault() -> ModelFault:
    return ModelFault(f"The reply is larger than {MAX_REPLY_BYTES} bytes.", retryable=False)


@lru_cache(maxsize=256)
def join_url(base_url: str, path: str) -> str:
    """Add a path to a URL, keeping its query, such as Azure's `api-version`."""
    parts = urlsplit(base_url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/") + path))


async def _read_fault(response: Response, when: str = "") -> ModelFault:
    body, _ = await response.read_up_to(16_000)
    try:
        error = codec.loads(body)
    except ValueError:
        error = " ".join(body.decode(errors="replace").split())
    retry_after = parse_retry_after(response.headers)
    return read_refusal(response.status_code, error or response.reason, when, retry_after)
