"""Anthropic's Messages API as the clouds serve it. Replies are the same as Anthropic's own."""

from urllib.parse import quote, urlsplit

from perdure.config.models import ModelConfig
from perdure.core.codec import Json
from perdure.integrations.providers.anthropic import AnthropicMessages
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.wire import Decoder, Wire

VERTEX_VERSION = "vertex-2023-10-16"


class BearerMessages(AnthropicMessages):
    """At Amazon Bedrock and Microsoft Foundry."""

    def headers(self, key: str | None) -> dict[str, str]:
        return super().headers(None) | Wire.headers(self, key)

    def path_for(self, config: ModelConfig) -> str:
        # The clouds publish this address without its version.
        lacks_version = urlsplit(config.base_url or "").path.rstrip("/").endswith("/anthropic")
        return f"/v1{self.path}" if lacks_version else self.path


class VertexMessages(AnthropicMessages):
    """At Google Vertex AI, where the model is in the URL and the API's version is in the body."""

    def headers(self, key: str | None) -> dict[str, str]:
        return Wire.headers(self, key)

    def path_for(self, config: ModelConfig) -> str:
        method = "streamRawPredict" if config.stream else "rawPredict"
        return f"/publishers/anthropic/models/{quote(config.model or '', safe='@')}:{method}"

    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        body, decoder = super().encode(call)
        body.pop("model", None)
        return {"anthropic_version": VERTEX_VERSION} | body, decoder
