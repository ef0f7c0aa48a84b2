"""The types of the rows that workspaces' queries return. `tables.py` explains the columns."""

from datetime import datetime
from typing import TypedDict


class DocumentRow(TypedDict):
    """A row of `documents`. A query that names its columns returns only those."""

    workspace: int
    key: int
    tenant: str
    type: str
    name: str
    collection: str | None
    kind: str | None
    tags: list[str]
    scope: str
    source: str
    body: str
    sha256: str
    bytes: int
    text_bytes: int
    version: int
    created_at: datetime
    updated_at: datetime


class PassageRow(TypedDict):
    """A passage that is to be embedded, with the labels that filters ask for."""

    number: int
    text: str
    labels: list[int]


class WorkspaceNameRow(TypedDict):
    """A workspace as it is listed."""

    name: str
    created_at: datetime


class WorkspaceJobRow(TypedDict):
    """A workspace, and the job that it last had."""

    id: int
    job_id: int | None
