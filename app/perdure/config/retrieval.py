"""The configuration's `retrieval`."""

import hashlib
from typing import Self

from pydantic import Field, model_validator

from perdure.config.models import HeaderName, HeaderValue, Url
from perdure.config.profiles import Positive
from perdure.core import codec
from perdure.core.models import Seconds, StrictModel


class RetrievalEndpoint(StrictModel):
    """What an embedding model and a reranker have in common."""

    model: str = Field(min_length=1)
    base_url: Url | None = None
    api_key: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    timeout: Seconds = 60
    """For a batch of passages. A search waits a sixth as long, and then goes on without."""

    @property
    def search_timeout(self) -> float:
        return self.timeout / 6


class EmbeddingConfig(RetrievalEndpoint):
    provider: str = "openai"
    file: str = "onnx/model.onnx"
    """For `local`, with a repository that fastembed does not list."""
    dimensions: Positive | None = None
    query_prefix: str = ""
    passage_prefix: str = ""
    batch_size: int = Field(32, ge=1, le=1024)
    min_similarity: float = Field(0.3, ge=-1, le=1)


class RerankConfig(RetrievalEndpoint):
    provider: str = "http"
    fuse: bool | None = None
    """Whether its order is fused with the search's own, or replaces it. By default, if `local`."""

    @property
    def is_fused(self) -> bool:
        return self.provider == "local" if self.fuse is None else self.fuse

    @model_validator(mode="after")
    def _has_an_address_if_http(self) -> Self:
        if self.provider == "http" and self.base_url is None:
            raise ValueError("give the base_url to which /rerank is added")
        if self.provider == "local" and (self.base_url or self.api_key or self.headers):
            raise ValueError("a local model takes no base_url, api_key or headers")
        return self


class RetrievalConfig(StrictModel):
    embedding: EmbeddingConfig | None = None
    rerank: RerankConfig | None = None
    vector_store: str = "pgvector"

    def compute_space(self) -> str | None:
        """Return an id that changes with whatever would change a stored vector, or its store."""
        model = self.embedding
        if model is None:
            return None
        identity = [model.provider, model.model, model.file, model.dimensions, model.passage_prefix]
        return hashlib.sha256(codec.encode([*identity, self.vector_store])).hexdigest()[:16]
