"""Checkpoints and leases, with which those who share a workspace keep out of each other's way."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.records import Record
from perdure.runtime.workspace.names import Label, RecordId, RecordScope

LeaseSeconds = Annotated[float, Field(gt=0, le=86_400)]


class LeaseToken(StrictModel):
    token: Label


class HeldLease(LeaseToken):
    name: RecordId


class NewCheckpoint(StrictModel):
    state: Json
    expected_version: int | None = Field(
        None, ge=0, description="Write only over this version; 0 if there must be none."
    )
    lease: HeldLease | None = Field(None, description="Write only while holding this lease.")
    scope: RecordScope | None = Field(None, description="By default, as it was.")


class Checkpoint(Record):
    name: str
    version: int
    state: Json
    scope: dict[str, str]
    updated_at: datetime


class LeaseClaim(StrictModel):
    owner: Label
    seconds: LeaseSeconds = 60


class LeaseRenewal(LeaseToken):
    seconds: LeaseSeconds = 60


class Lease(Record):
    name: str
    owner: str
    fence: int = Field(description="Grows with every claim.")
    expires_at: datetime


class GrantedLease(Lease):
    token: str = Field(description="Shown this once.")
