"""What the server sends about workspaces."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from perdure.client.records import Error, Record


class WorkspaceName(Record):
    """A workspace that has been written to."""

    name: str
    created_at: datetime


class WorkspaceSummary(WorkspaceName):
    """A workspace's counts, and the progress of its embedding."""

    records: int
    files: int
    bytes: int
    passages: int
    unembedded: int | None
    embedding_error: str | None


class _Content(Record):
    sha256: str
    bytes: int
    version: int
    tags: list[str]
    scope: dict[str, str]
    source: Any
    created_at: datetime
    updated_at: datetime


class WorkspaceRecord(_Content):
    """A piece of text or JSON in a collection."""

    id: str
    collection: str
    kind: str | None
    content: Any


class Extraction(Record):
    """How much of a file can be searched, and why not all of it."""

    status: Literal["whole", "partial", "none"]
    reason: str | None = None


class WorkspaceFile(_Content):
    """A stored file, without its bytes."""

    path: str
    media_type: str
    extraction: Extraction


class FileVersion(Record):
    """One version of a file."""

    version: int
    sha256: str
    bytes: int
    media_type: str
    source: Any
    created_at: datetime


class _Location(Record):
    id: str | None = None
    path: str | None = None
    line: int


class Match(_Location):
    """A line of a record or a file that holds a pattern."""

    text: str


class Passage(_Location):
    """A passage of a record or a file that a search found."""

    text: str
    page: int | None = None
    sheet: str | None = None
    slide: int | None = None
    headings: list[str] = Field(default_factory=list)
    table_header: str | None = None
    snippet: str | None = None
    snippet_line: int | None = None
    score: float
    truncated: bool
    collection: str | None = None
    sha256: str


class Omission(_Location):
    """A passage that was found, and did not fit the limit or the budget."""

    score: float
    chars: int
    reason: str


class Retrieved(Record):
    """The passages that a search found, best first. `notes` say why it did less than asked."""

    items: list[Passage]
    omitted: list[Omission]
    mode: str
    reranked: bool
    notes: list[Error]
