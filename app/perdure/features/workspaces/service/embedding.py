"""The installation's embedding model, vector store and reranker, with their answers checked."""

import asyncio
import math
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import TypeVar

from perdure.config.retrieval import EmbeddingConfig, RerankConfig, RetrievalConfig
from perdure.core.errors import StartupError, Unavailable, describe_unknown
from perdure.db.database import Database
from perdure.embedded.embeddings import LocalEmbedder
from perdure.embedded.reranker import LocalReranker
from perdure.features.workspaces.store.vectors import PgVectors
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.providers.retrieval import HttpEmbedder, HttpReranker
from perdure.plugins import Plugin
from perdure.runtime.workspace.queries import Note
from perdure.runtime.workspace.ranking import Ranking
from perdure.runtime.workspace.vectors import (
    Embed,
    Nearest,
    Rerank,
    RetrievalFault,
    Vector,
    VectorNamespace,
    VectorStore,
)

T = TypeVar("T")
SHORTEST_TRY = 100


class RetrievalModels:
    """The parts that need no database, so that a mistake in them stops the start early."""

    def __init__(
        self,
        config: RetrievalConfig,
        plugins: Plugin,
        outbound: Outbound,
        folder: Path,
        cache: Path,
    ) -> None:
        self.config = config
        self.embed: Embed | None = None
        self.rerank: Rerank | None = None
        self.store: VectorStore | None = None
        embedding = config.embedding
        if embedding and embedding.provider == "openai":
            self.embed = HttpEmbedder(embedding, outbound)
        elif embedding and embedding.provider == "local":
            self.embed = LocalEmbedder(embedding, folder, cache)
        elif embedding:
            setting = "embedding.provider"
            known = ["openai", "local"]
            self.embed = _find_plugged_in(setting, embedding.provider, plugins.embedders, known)
        rerank = config.rerank
        if rerank and rerank.provider == "http":
            self.rerank = HttpReranker(rerank, outbound)
        elif rerank and rerank.provider == "local" and "local" not in plugins.rerankers:
            self.rerank = LocalReranker(rerank, folder)
        elif rerank:
            self.rerank = _find_plugged_in(
                "rerank.provider", rerank.provider, plugins.rerankers, ["http", "local"]
            )
        name = config.vector_store
        if name != "pgvector":
            self.store = _find_plugged_in("vector_store", name, plugins.vector_stores, ["pgvector"])


class EmbeddingService:
    """Embedding, vector search and reranking. Whatever goes wrong is raised as a RetrievalFault."""

    def __init__(self, models: RetrievalModels, database: Database) -> None:
        self._models = models
        self._pgvector = PgVectors(database)
        self.embedding: EmbeddingConfig | None = models.config.embedding
        self.reranking: RerankConfig | None = models.config.rerank
        self.space = models.config.compute_space() or ""
        self.store: VectorStore = models.store or self._pgvector
        self.is_on = self.embedding is not None
        """As `find_obstacle` last found."""

    async def find_obstacle(self) -> Note | None:
        """Return why there are no vectors, if there are none."""
        if self.embedding is None:
            return Note(code="no_embedding_model", message="No embedding model is configured.")
        problem = await self._pgvector.find_problem() if self.store is self._pgvector else None
        self.is_on = problem is None
        return Note(code="no_pgvector", message=problem) if problem else None

    def get_namespace(self, workspace: WorkspaceRow) -> VectorNamespace:
        return VectorNamespace(workspace.tenant, workspace.id, workspace.space)

    async def find_nearest(
        self,
        namespace: VectorNamespace,
        query: str,
        limit: int,
        labels: list[int],
        among: list[int] | None,
    ) -> Ranking:
        config = self.embedding
        assert config
        [vector] = await self._embed([config.query_prefix + query], config.search_timeout)
        if vector is None:
            return []
        pending = self.store.nearest(namespace, Nearest(vector, limit, labels, among))
        found = await await_or_fault("The vector store", pending, config.search_timeout)
        return [(passage, score) for passage, score in found if score >= config.min_similarity]

    async def embed_passages(self, texts: list[str]) -> list[Vector | None]:
        """Embed texts.

        A text that is refused is shortened, and at last left out, so it blocks no other.
        """
        config = self.embedding
        assert config
        try:
            return await self._embed([config.passage_prefix + t for t in texts], config.timeout)
        except RetrievalFault as fault:
            if not fault.blames_input:
                raise
        await self._embed(["Perdure"], config.timeout)  # if even this fails, no text is to blame
        return [await self._embed_alone(config, text) for text in texts]

    async def rerank(self, query: str, texts: list[str]) -> list[float]:
        assert self.reranking
        assert self._models.rerank
        pending = self._models.rerank(query, texts)
        scores = await await_or_fault("The reranker", pending, self.reranking.search_timeout)
        if not _are_numbers(scores) or len(scores) != len(texts):
            raise RetrievalFault("The reranker did not give one number for each text.")
        return scores

    async def _embed_alone(self, config: EmbeddingConfig, text: str) -> Vector | None:
        try:
            return (await self._embed([config.passage_prefix + text], config.timeout))[0]
        except RetrievalFault as fault:
            if not fault.blames_input:
                raise
        if len(text) > SHORTEST_TRY:
            return await self._embed_alone(config, text[: len(text) // 2])
        await self._embed(["Perdure"], config.timeout)
        return None

    async def _embed(self, texts: list[str], seconds: float) -> list[Vector | None]:
        assert self._models.embed
        vectors = await await_or_fault("The embedding model", self._models.embed(texts), seconds)
        if not isinstance(vectors, list) or len(vectors) != len(texts):
            raise RetrievalFault("The embedding model did not give one vector for each text.")
        if not all(map(_are_numbers, vectors)) or len(set(map(len, vectors))) > 1:
            raise RetrievalFault("The embedding model gave something other than vectors.")
        return [_normalize(vector) for vector in vectors]


async def await_or_fault(who: str, work: Awaitable[T], seconds: float) -> T:
    """Await a model's or a store's answer, and raise any failure as a RetrievalFault."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise RetrievalFault(f"{who} did not answer within {seconds:g} s.") from None
    except RetrievalFault as fault:
        raise RetrievalFault(f"{who} failed. {fault}", blames_input=fault.blames_input) from None
    except Unavailable:
        raise
    except Exception as error:
        raise RetrievalFault(f"{who} raised {type(error).__name__}: {error}"[:500]) from error


def _normalize(vector: Vector) -> Vector | None:
    length = math.hypot(*vector)
    return [x / length for x in vector] if length else None


def _are_numbers(values: object) -> bool:
    return isinstance(values, list) and all(
        isinstance(value, int | float) and math.isfinite(value) for value in values
    )


def _find_plugged_in(
    setting: str, name: str, plugged_in: Mapping[str, T], built_in: list[str]
) -> T:
    if name not in plugged_in:
        raise StartupError(
            f"retrieval.{setting}: {describe_unknown('name', name, [*built_in, *plugged_in])}"
        )
    return plugged_in[name]
