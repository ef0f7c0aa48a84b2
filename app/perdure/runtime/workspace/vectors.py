"""What retrieval calls out to: an embedder, a store of vectors, and a reranker."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from perdure.runtime.workspace.ranking import Ranking

Vector = list[float]
Embed = Callable[[list[str]], Awaitable[list[Vector]]]
Rerank = Callable[[str, list[str]], Awaitable[list[float]]]
"""From a query and some texts to a score for each. Higher is better."""


class RetrievalFault(Exception):
    """A failure of an embedder, a store of vectors or a reranker."""

    def __init__(self, message: str, *, blames_input: bool = False) -> None:
        super().__init__(message)
        self.blames_input = blames_input


@dataclass(frozen=True)
class VectorNamespace:
    """One workspace's vectors from one model."""

    tenant: str
    workspace: int
    space: str
    """Stands for the model. Vectors of different spaces must never meet."""


@dataclass(frozen=True)
class Embedded:
    """A passage's vector, with the labels that searches filter by."""

    passage: int
    vector: Vector
    """Of length 1."""
    labels: list[int]


@dataclass(frozen=True)
class Nearest:
    """A search for the passages nearest to a vector."""

    vector: Vector
    limit: int
    labels: list[int]
    """A passage must have all of them."""
    among: list[int] | None
    """A hint, if there are only few passages to choose from: no other can qualify."""


class VectorStore(Protocol):
    """A store of passages' vectors. In each method, `shelf` is the namespace to use.

    A call may be repeated after a crash. What it finds is checked against Postgres.
    """

    async def put(self, shelf: VectorNamespace, vectors: Sequence[Embedded]) -> None:
        """Store the vectors."""

    async def delete(self, shelf: VectorNamespace, passages: Sequence[int] | None) -> None:
        """Delete these passages' vectors, or with None, all in the namespace."""

    async def nearest(self, shelf: VectorNamespace, asked: Nearest) -> Ranking:
        """Return passages with their cosine similarities, best first."""
