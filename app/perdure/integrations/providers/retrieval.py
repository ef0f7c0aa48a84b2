"""Servers that embed, as OpenAI's `/embeddings` does, or rerank, as Cohere's `/rerank` does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from perdure.config.models import list_secrets
from perdure.config.retrieval import EmbeddingConfig, RerankConfig, RetrievalEndpoint
from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.providers.errors import extract_message
from perdure.integrations.providers.http import join_url
from perdure.runtime.workspace.vectors import RetrievalFault, Vector

T = TypeVar("T")

OPENAI = "https://api.openai.com/v1"
MAX_REPLY_BYTES = 128 << 20
_ABOUT_THE_INPUT = (400, 413, 422, 500)
"""llama.cpp and Ollama answer 500 to a text that is too long."""


@dataclass(frozen=True)
class HttpEmbedder:
    """A client of an embedding server."""

    config: EmbeddingConfig
    outbound: Outbound

    async def __call__(self, texts: list[str]) -> list[Vector]:
        def read(reply: Json) -> list[Vector]:
            entries = sorted(reply["data"], key=lambda entry: entry.get("index", 0))
            return [entry["embedding"] for entry in entries]

        body: dict[str, Json] = {"input": texts}
        if self.config.dimensions:
            body["dimensions"] = self.config.dimensions
        return await _post(self.outbound, self.config, "/embeddings", body, read)


@dataclass(frozen=True)
class HttpReranker:
    """A client of a reranking server."""

    config: RerankConfig
    outbound: Outbound

    async def __call__(self, query: str, texts: list[str]) -> list[float]:
        def read(reply: Json) -> list[float]:
            results = reply.get("results") or reply["data"]
            scores = {result["index"]: result["relevance_score"] for result in results}
            return [scores[index] for index in range(len(texts))]

        body = {"query": query, "documents": texts}
        return await _post(self.outbound, self.config, "/rerank", body, read)


async def _post(
    outbound: Outbound,
    config: RetrievalEndpoint,
    path: str,
    body: dict[str, Json],
    read: Callable[[Json], T],
) -> T:
    url = join_url(config.base_url or OPENAI, path)
    key = config.api_key
    headers = {"authorization": f"Bearer {key.get_secret_value()}"} if key else {}
    headers |= {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
    try:
        sending = outbound.send(url, headers, codec.encode({"model": config.model} | body))
        async with sending as response:
            content, _ = await response.read_up_to(MAX_REPLY_BYTES)
    except (Unreachable, Interrupted) as error:
        raise RetrievalFault(str(error)) from None
    try:
        reply = codec.loads(content)
        if response.is_success:
            return read(reply)
        cause = extract_message(reply)
    except (ValueError, TypeError, LookupError, AttributeError):
        cause = f"something other than what {path} should give."
    secrets = [*headers.values(), *list_secrets(config.base_url, config.headers)]
    raise RetrievalFault(
        f"The server answered {response.status_code}: {redact(cause, secrets)[:300]}",
        blames_input=response.status_code in _ABOUT_THE_INPUT,
    )
