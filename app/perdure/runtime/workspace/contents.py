"""Records and files, as they are written and as they are shown."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Stale
from perdure.core.models import StrictModel
from perdure.core.paths import extend
from perdure.core.records import Record
from perdure.runtime.workspace.names import Label, RecordId, RecordScope, Sha256, Tags
from perdure.runtime.workspace.outline import Outline

GARBLED = "It is damaged or mixes encodings, so some characters are wrong. Save it as UTF-8."
MAX_TEXT_BYTES = 4 << 20
"""The most that one write adds to the search index."""
ARTIFACTS = ".artifacts"
"""The folder for actions' results. They are one execution's business, so no search finds them."""


class RecordFields(StrictModel):
    """What a caller writes in a record."""

    collection: Label
    content: Json = Field(description="Text, or any JSON.")
    kind: Label | None = None
    tags: Tags = Field(default_factory=list)
    scope: RecordScope = Field(default_factory=dict)
    source: Json = Field(None, description="Where it came from.")
    expected_sha256: Sha256 | None = Field(
        None, description="Write only over the record whose content has this hash."
    )

    def content_bytes(self) -> bytes:
        return codec.as_text(self.content).encode(errors="surrogatepass")

    def sha256(self) -> str:
        return hashlib.sha256(self.content_bytes()).hexdigest()

    def text(self) -> str:
        """Return the text that is searched. JSON becomes a `path: value` line for each value.

        It stops once it is longer than any write may be.
        """
        lines = []
        room = MAX_TEXT_BYTES + 1
        for line in _flatten(self.content, ""):
            lines.append(line)
            room -= len(line) + 1
            if room < 0:
                break
        return "\n".join(lines)


class NewRecord(RecordFields):
    """A record to write, perhaps under an id of the caller's."""

    id: RecordId | None = Field(None, description="Your own. It replaces a record that has it.")

    @model_validator(mode="after")
    def _check_id_is_given(self) -> Self:
        if self.expected_sha256 and not self.id:
            raise ValueError("expected_sha256 needs an id")
        return self


class Content(Record):
    """The fields that stored records and files share."""

    sha256: str
    bytes: int
    version: int
    tags: list[str]
    scope: dict[str, str]
    source: Json
    created_at: datetime
    updated_at: datetime


class WorkspaceRecord(Content):
    """A stored record."""

    id: str
    collection: str
    kind: str | None
    content: Json


class Unreadable(Exception):
    """A reader cannot get the text out of a file. The message is shown with the file."""


class Extraction(Record):
    """How much of a file can be searched."""

    status: Literal["whole", "partial", "none"]
    reason: str | None = None


class ExtractedText(NamedTuple):
    """What a reader got out of a file."""

    text: str
    extraction: Extraction
    outline: Outline

    @classmethod
    def none(cls, reason: str) -> "ExtractedText":
        return cls("", Extraction(status="none", reason=reason), Outline())


class TextLines(Record):
    """Some lines of a file's extracted text."""

    line: int = Field(description="The number of the first, from 1.")
    lines: list[str]
    total_lines: int
    extraction: Extraction


class WorkspaceFile(Content):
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
    source: Json
    created_at: datetime


@dataclass(frozen=True)
class Precondition:
    """What a write expects to find. By default, anything."""

    one_of: frozenset[str] | None = None
    """Hashes, or `*` for whatever exists."""
    none_of: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def of(cls, sha256: str | None) -> "Precondition":
        """Expect exactly that content, or with None, nothing at all."""
        return cls(frozenset({sha256})) if sha256 else cls(none_of=frozenset("*"))

    def check(self, name: str, sha256: str | None) -> None:
        """Raise Stale unless the content with that hash, or its absence, is what was expected."""
        found = {sha256, "*"} if sha256 else set()
        if self.one_of is not None and not self.one_of & found:
            state = f"has changed: its sha256 is now {sha256}" if sha256 else "does not exist"
            raise Stale(f"{name!r} {state}.")
        if self.none_of & found:
            raise Stale(f"{name!r} exists already, with the sha256 {sha256}.")


def _flatten(value: Json, path: str) -> Iterator[str]:
    if value and isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            # Only the end of a long path, which every value under it would otherwise repeat.
            yield from _flatten(child, extend(path, key)[-80:])
    else:
        yield f"{path}: {codec.as_text(value)}" if path else codec.as_text(value)
