"""A server that speaks a wire protocol: the request, the stream, and what each status means."""

import asyncio
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from urllib.parse import urlsplit, urlunsplit

from perdure.config.models import ModelConfig
from perdure.outbound.http import Interrupted, Outbound, Response, Unreachable
from perdure.providers.provider import ProviderCall
from perdure.providers.reading import ReplyReader
from perdure.providers.sse import DONE, EventSplitter
from perdure.providers.wire import Decoder, Wire, error_text
from perdure.runtime.core import clock, codec
from perdure.runtime.core.codec import Json
from perdure.runtime.models.model import Hear, ModelFault, Receipt, Reply

MAX_REPLY_BYTES = 256 << 20
"""On the wire, where each token comes wrapped in about 200 bytes."""


class HttpProvider:
    """For one alias."""

    def __init__(self, wire: Wire, outbound: Outbound) -> None:
        self._wire, self._outbound = wire, outbound
        self._named: ModelConfig | None = None

    async def settle(self, config: ModelConfig, key: str | None) -> ModelConfig:
        if config.model is None and self._named is None:
            self._named = config.model_copy(update={"model": await self._first_model(config, key)})
        return self._named or config

    async def complete(self, call: ProviderCall, hear: Hear, receipt: Receipt) -> Reply:
        config, decoder = call.config, self._wire.decoder(call.request)
        reader = ReplyReader(decoder, hear, config)
        url, headers = self._url(config, self._wire.path), self._headers(config, call.key)
        body = codec.encode(self._wire.body(call.request, config))
        receipt.billable = True
        try:
            async with reader.reading(receipt), self._outbound.send(url, headers, body) as response:
                if not response.is_success:
                    receipt.billable = False
                    raise await _refused(response)
                await _Body(response, decoder, reader).read(config.stream)
        except Unreachable as error:
            receipt.billable = False
            raise ModelFault(str(error), may_pass=True) from None
        except Interrupted as error:
            if decoder.finish_reason is None:
                raise ModelFault(str(error), may_pass=True) from None
        return await reader.finish()

    async def _first_model(self, config: ModelConfig, key: str | None) -> str:
        asking = self._outbound.send(self._url(config, "/models"), self._headers(config, key), None)
        try:
            async with asyncio.timeout(config.timeouts.first_event), asking as response:
                if not response.is_success:
                    raise await _refused(response, " when asked which models it has")
                body, _ = await response.read_up_to(16 << 20)
            names = [str(model["id"]) for model in codec.loads(body)["data"]]
            return next(name for name in names if "embed" not in name.lower())
        except (Unreachable, Interrupted, TimeoutError) as error:
            cause = str(error) or "No list of models came within the first_event time-out."
            raise ModelFault(cause, may_pass=True) from None
        except (ValueError, LookupError, TypeError, StopIteration):
            message = "No `model` is configured, and the server lists none."
            raise ModelFault(message, may_pass=False) from None

    def _url(self, config: ModelConfig, path: str) -> str:
        return join_url(config.base_url or self._wire.default_base_url, path)

    def _headers(self, config: ModelConfig, key: str | None) -> dict[str, str]:
        own = {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
        return self._wire.headers(key) | own


class _Body:
    """Of a successful response: a stream or a whole reply, whichever was asked for."""

    def __init__(self, response: Response, decoder: Decoder, reader: ReplyReader) -> None:
        self._response, self._decoder, self._reader = response, decoder, reader

    async def read(self, asked_to_stream: bool) -> None:
        is_json = self._response.headers.get("content-type", "").startswith("application/json")
        try:
            await (self._read_stream() if asked_to_stream and not is_json else self._read_whole())
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            message = f"The reply is not in the provider's format ({cause})."
            raise ModelFault(message, may_pass=True) from None

    async def _read_whole(self) -> None:
        body, whole = await self._response.read_up_to(MAX_REPLY_BYTES)
        if not whole:
            raise _too_large()
        if body.lstrip().startswith((b"data:", b"event:")):  # a stream under the wrong type
            splitter = EventSplitter()
            await self._take(splitter.feed(body) + splitter.close())
            return
        self._decoder.on_whole(codec.loads(body))
        self._decoder.done = True
        await self._reader.pass_on()

    async def _read_stream(self) -> None:
        splitter, size = EventSplitter(), 0
        while chunk := await self._response.read_some():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise _too_large()
            if events := splitter.feed(chunk):
                await self._take(events)
            if self._decoder.done:
                return
        await self._take(splitter.close())

    async def _take(self, events: list[Json]) -> None:
        decoder, progress = self._decoder, False
        for event in events:
            if event is DONE:
                decoder.done = True
            elif isinstance(event, dict) and event.get("type") not in ("ping", "keepalive"):
                decoder.on_event(event)
                progress = True
        if progress and (decoder.has_begun or decoder.finish_reason):
            await self._reader.pass_on()


def _too_large() -> ModelFault:
    return ModelFault(f"The reply is larger than {MAX_REPLY_BYTES} bytes.", may_pass=False)


@lru_cache(maxsize=256)
def join_url(base_url: str, path: str) -> str:
    """Keeps a query, such as Azure's `api-version`."""
    parts = urlsplit(base_url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/") + path))


async def _refused(response: Response, when: str = "") -> ModelFault:
    body, _ = await response.read_up_to(16_000)
    try:
        cause = error_text(codec.loads(body))
    except ValueError:
        cause = " ".join(body.decode(errors="replace").split())
    status = response.status_code
    message = f"The provider answered {status}{when}: {cause or response.reason}"
    return ModelFault(message, status=status, retry_after=_retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if value := headers.get(name):
            try:
                return max(0.0, float(value) / scale)
            except ValueError:
                try:
                    return max(0.0, clock.seconds_until(parsedate_to_datetime(value)))
                except (ValueError, TypeError):
                    continue
    return None
