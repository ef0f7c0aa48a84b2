"""Typed links between things, and pins that keep things from being deleted."""

from typing import Literal, Self

from pydantic import Field, model_validator

from perdure.core.codec import Json
from perdure.core.ids import derived_id
from perdure.core.models import StrictModel
from perdure.core.records import Record
from perdure.runtime.workspace.names import FilePath, Label, RecordId

ThingType = Literal["record", "file", "checkpoint", "execution", "action_call"]


class Thing(StrictModel):
    type: ThingType
    id: FilePath = Field(description="For a file, its path.")
    execution_id: RecordId | None = Field(None, description="Of an action call.")

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if (self.type == "action_call") != (self.execution_id is not None):
            raise ValueError("an action_call needs its execution_id, and nothing else has one")
        return self

    @property
    def reference(self) -> str:
        """The thing as `TYPE:ID`."""
        return f"{self.type}:{self.id}"


class NewLink(StrictModel):
    source: Thing
    relation: Label
    target: Thing
    metadata: dict[str, Json] = Field(default_factory=dict)

    def build(self) -> "Link":
        """Build the link. There is one link for each source, relation and target."""
        id = derived_id("ln", self.source.reference, self.relation, self.target.reference)
        return Link(id=id, **vars(self))


class Link(Record):
    id: str
    source: Thing
    relation: str
    target: Thing
    metadata: dict[str, Json]


class NewPin(StrictModel):
    target: Thing
    reason: Label | None = Field(None, description="A thing has one pin for each reason.")

    def build(self) -> "Pin":
        return Pin(id=derived_id("pin", self.target.reference, self.reason or ""), **vars(self))


class Pin(Record):
    id: str
    target: Thing
    reason: str | None
