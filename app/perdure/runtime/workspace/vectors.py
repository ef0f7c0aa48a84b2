"""The seams of retrieval: what embeds texts, what keeps the vectors, and what reranks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from perdure.runtime.workspace.ranking import Ranking

Vector = list[float]
Embed = Callable[[list[str]], Awaitable[list[Vector]]]
Rerank = Callable[[str, list[str]], Awaitable[list[float]]]
"""From a query and some texts to a score for each. Higher is better."""


class RetrievalFault(Exception):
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
    passage: int
    vector: Vector
    """Of length 1."""
    labels: list[int]


@dataclass(frozen=True)
class Nearest:
    vector: Vector
    limit: int
    labels: list[int]
    """A passage must have all of them."""
    among: list[int] | None
    """A hint, if there are only few passages to choose from: no other can qualify."""


class VectorStore(Protocol):
    """A call may be repeated after a crash. What it finds is checked against Postgres."""

    async def put(self, shelf: VectorNamespace, vectors: Sequence[Embedded]) -> None: ...

    async def delete(self, shelf: VectorNamespace, passages: Sequence[int] | None) -> None:
        """With None, all that is on the shelf."""

    async def nearest(self, shelf: VectorNamespace, asked: Nearest) -> Ranking:
        """Passages with their cosine similarities, best first."""
