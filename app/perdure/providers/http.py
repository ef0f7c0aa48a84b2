"""A model behind any wire protocol: the request, its deadlines, and what each status means."""

from collections.abc import Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit, urlunsplit

import httpx

from perdure.config.models import ModelConfig
from perdure.outbound.http import Interrupted, Outbound, Unreachable, read_up_to
from perdure.outbound.secrets import redact
from perdure.providers.deadlines import Deadlines
from perdure.providers.reading import ReplyReader
from perdure.providers.wire import Wire, error_text
from perdure.runtime.core import clock, codec
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import Hear, ModelFault, ModelRequest, Receipt, Reply


class HttpModel:
    def __init__(self, alias: str, config: ModelConfig, wire: Wire, outbound: Outbound) -> None:
        self.alias, self.provider = alias, config.provider
        self.max_attempts, self.max_output_tokens = config.max_attempts, config.max_output_tokens
        self._config, self._wire, self._outbound = config, wire, outbound
        self._headers = {name.lower(): v.get_secret_value() for name, v in config.headers.items()}
        base_url = config.base_url or wire.default_base_url or ""
        self._url, self._models_url = _join(base_url, wire.path), _join(base_url, "/models")

    def cost(self, usage: Usage) -> float | None:
        if (price := self._config.price) is None:
            return None
        cached = (usage.cached_tokens or 0) if price.cached_input is not None else 0
        cost = (usage.input_tokens - cached) * price.input + cached * (price.cached_input or 0)
        return (cost + usage.output_tokens * price.output) / 1e6

    async def complete(self, request: ModelRequest, hear: Hear, receipt: Receipt) -> Reply:
        key = self._config.api_key.get_secret_value() if self._config.api_key else None
        try:
            return await self._exchange(
                request, self._wire.headers(key) | self._headers, hear, receipt
            )
        except ModelFault as fault:
            fault.args = (redact(str(fault), [key or "", *self._headers.values()])[:1000],)
            raise

    async def _exchange(
        self, request: ModelRequest, headers: Mapping[str, str], hear: Hear, receipt: Receipt
    ) -> Reply:
        decoder, deadlines = self._wire.decoder(), Deadlines(self._config.timeouts)
        reader = ReplyReader(decoder, hear, deadlines)
        try:
            async with deadlines.enforced():
                config = await self._named_config(headers)
                author = f"{config.provider}:{config.model}"
                body = codec.encode(self._wire.body(self._adapt(request, author), config))
                receipt.model, receipt.billable = config.model, True
                async with self._outbound.send(self._url, headers, body) as response:
                    if not response.is_success:
                        receipt.billable = False
                        raise await _refused(response)
                    await reader.read(response)
        except Unreachable as error:
            receipt.billable = False
            raise ModelFault(str(error), may_pass=True) from None
        except Interrupted as error:
            if decoder.finish_reason is None:
                raise ModelFault(str(error), may_pass=True) from None
        finally:
            receipt.usage, receipt.finish_reason = decoder.usage, decoder.finish_reason
            receipt.first_event_seconds = deadlines.first_event_seconds
        return await reader.finish(author)

    def _adapt(self, request: ModelRequest, author: str) -> ModelRequest:
        """A fallback gets neither another model's private options nor its opaque data."""
        config = self._config
        allowed = {name: value for name, value in request.options.items() if config.allows(name)}
        options = config.options | allowed
        default_cap = options.pop("max_tokens", None)
        caps = [request.max_output_tokens or default_cap, config.max_output_tokens]
        return replace(
            request,
            messages=[m if m.author in (None, author) else m.anonymous() for m in request.messages],
            options=options,
            schema=request.schema if config.schema_mode else None,
            max_output_tokens=min((cap for cap in caps if cap), default=None),
        )

    async def _named_config(self, headers: Mapping[str, str]) -> ModelConfig:
        if self._config.model is None:
            async with self._outbound.send(self._models_url, headers, None) as response:
                if not response.is_success:
                    raise await _refused(response, " when asked which models it has")
                body, _ = await read_up_to(response, 16 << 20)
            try:
                first = str(codec.loads(body)["data"][0]["id"])
            except (ValueError, LookupError, TypeError):
                message = "No `model` is configured, and the server lists none."
                raise ModelFault(message, may_pass=False) from None
            self._config = self._config.model_copy(update={"model": first})
        return self._config


def _join(base_url: str, path: str) -> str:
    """Keeps a query, such as Azure's `api-version`."""
    parts = urlsplit(base_url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/") + path))


async def _refused(response: httpx.Response, when: str = "") -> ModelFault:
    body, _ = await read_up_to(response, 16_000)
    try:
        cause = error_text(codec.loads(body))
    except ValueError:
        cause = " ".join(body.decode(errors="replace").split())
    status = response.status_code
    return ModelFault(
        f"The provider answered {status}{when}: {cause or response.reason_phrase}",
        may_pass=status in (408, 429) or status >= 500,
        retry_after=_retry_after(response.headers),
        status=status,
    )


def _retry_after(headers: httpx.Headers) -> float | None:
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
