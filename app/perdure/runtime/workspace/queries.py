"""What can be asked of a workspace, and its answers."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from perdure.core.models import StrictModel
from perdure.core.records import Record
from perdure.runtime.workspace.names import FolderPath, Glob, Label, RecordScope, Tags
from perdure.runtime.workspace.passages import make_storable

SourceKind = Literal["records", "files"]
MAX_QUERY_CHARS = 8000
_AS_STORED = BeforeValidator(lambda text: make_storable(text) if isinstance(text, str) else text)
Query = Annotated[str, Field(min_length=1, max_length=MAX_QUERY_CHARS), _AS_STORED]


# Up to `Grep`, a model's docstring would become part of a tool's schema, which models are sent.
class Filters(StrictModel):
    """All that are given must hold."""

    collection: Label | None = None
    kind: Label | None = None
    tags: Tags = Field(default_factory=list)
    scope: RecordScope = Field(default_factory=dict)
    folder: FolderPath | None = Field(None, description="Files in this folder, at any depth.")


class Selection(StrictModel):
    sources: list[SourceKind] = Field(default=["records", "files"], min_length=1)
    tags: Tags = Field(default_factory=list, description="It must have all of them.")
    filters: Filters = Filters()

    @property
    def only(self) -> Literal["record", "file"] | None:
        if len(set(self.sources)) > 1:
            return None
        return "record" if "records" in self.sources else "file"

    @property
    def all_filters(self) -> Filters:
        return self.filters.model_copy(update={"tags": [*self.tags, *self.filters.tags]})


class CharBudget(StrictModel):
    chars: int = Field(12_000, ge=1, le=1_000_000)


class RetrieveOptions(Selection):
    limit: int = Field(10, ge=1, le=100)
    budget: CharBudget = CharBudget()
    mode: Literal["hybrid", "keyword", "vector"] = "hybrid"
    rerank: bool = Field(True, description="If the installation has a model for it.")


class Retrieve(RetrieveOptions):
    query: Query | None = Field(None, description="Without it, the newest that have the tags.")

    @model_validator(mode="after")
    def _check_something_is_sought(self) -> Self:
        if self.query is None and not self.all_filters.tags:
            raise ValueError("give a query, or tags")
        return self


class PromptRetrieve(RetrieveOptions):
    query: Query | None = Field(None, description="By default, the input.")


class Grep(Selection):
    pattern: Annotated[str, Field(min_length=1, max_length=1000), _AS_STORED]
    regex: bool = Field(False, description="RE2's syntax. Without it, the pattern is exact text.")
    ignore_case: bool = False
    glob: Glob | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}:[0-9]{1,9}$")


T = TypeVar("T")
Omissible = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
Absent = Omissible[str]


class PassageLocation(Record):
    """The record or file that a text is from, and its line there."""

    id: Absent = Field(None, description="Of a record.")
    path: Absent = Field(None, description="Of a file.")
    line: int = Field(description="Where it starts in the searched text, from 1.")


FOR_DISPLAY = {"snippet", "snippet_line"}
"""A passage's fields that would only repeat its text to a model."""


class Passage(PassageLocation):
    """A passage that was found."""

    text: str
    page: Omissible[int] = None
    sheet: Absent = None
    slide: Omissible[int] = None
    headings: Omissible[list[str]] = Field(None, description="Those above it, outermost first.")
    table_header: Absent = Field(
        None, description="If it starts inside a table. It stands before the text, above `line`."
    )
    snippet: Absent = Field(None, description="The part that best matches the query.")
    snippet_line: Omissible[int] = None
    score: float
    truncated: bool = False
    collection: Absent = None
    sha256: str = Field(description="Of the whole record or file.")


class Omission(PassageLocation):
    """A passage that was found and left out."""

    score: float
    chars: int
    reason: Literal["budget", "limit"]


class Note(Record):
    """A reason why a search did less than it was asked to."""

    code: str
    message: str


class Retrieved(Record):
    """The passages that a search found, best first."""

    items: list[Passage]
    omitted: list[Omission]
    mode: Literal["hybrid", "keyword", "vector"] = Field(description="As it was in the end.")
    reranked: bool = False
    notes: list[Note] = Field(description="Why it did less than it was asked to.")


class Match(PassageLocation):
    """A line that holds the pattern."""

    text: str = Field(description="The line, or the part of a long one around the match.")


class Matches(Record):
    """A page of matching lines."""

    items: list[Match]
    next_cursor: str | None = Field(description="Set if it stopped at its limit or its deadline.")
