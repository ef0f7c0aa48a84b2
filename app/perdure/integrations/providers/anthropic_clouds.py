"""Anthropic's Messages API as the clouds serve it. Replies are the same as Anthropic's own."""

from urllib.parse import quote, urlsplit

from perdure.config.models import ModelConfig
from perdure.core.codec import Json
from perdure.integrations.providers.anthropic import AnthropicMessages
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.wire import Decoder, WireProtocol

VERTEX_VERSION = "vertex-2023-10-16"


class BearerMessages(AnthropicMessages):
    """The Messages API at Amazon Bedrock and Microsoft Foundry."""

    def build_headers(self, key: str | None) -> dict[str, str]:
        return super().build_headers(None) | WireProtocol.build_headers(self, key)

    def build_path(self, config: ModelConfig) -> str:
        # The clouds publish this address without its version.
        lacks_version = urlsplit(config.base_url or "").path.rstrip("/").endswith("/anthropic")
        return f"/v1{self.path}" if lacks_version else self.path


class VertexMessages(AnthropicMessages):
    """The Messages API at Google Vertex AI.

    The model is in the URL, and the API's version is in the body.
    """

    def build_headers(self, key: str | None) -> dict[str, str]:
        return WireProtocol.build_headers(self, key)

    def build_path(self, config: ModelConfig) -> str:
        method = "streamRawPredict" if config.stream else "rawPredict"
        return f"/publishers/anthropic/models/{quote(config.model or '', safe='@')}:{method}"

    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        body, decoder = super().encode(call)
        body.pop("model", None)
        return {"anthropic_version": VERTEX_VERSION} | body, decoder
