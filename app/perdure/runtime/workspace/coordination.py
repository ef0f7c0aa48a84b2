"""Checkpoints and leases, with which those who share a workspace keep out of each other's way."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.records import Record
from perdure.runtime.workspace.names import Label, RecordId, Scope

LeaseSeconds = Annotated[float, Field(gt=0, le=86_400)]


class LeaseToken(Declared):
    token: Label


class HeldLease(LeaseToken):
    name: RecordId


class NewCheckpoint(Declared):
    state: Json
    expected_version: int | None = Field(
        None, ge=0, description="Write only over this version; 0 if there must be none."
    )
    lease: HeldLease | None = Field(None, description="Write only while holding this lease.")
    scope: Scope | None = Field(None, description="By default, as it was.")


class Checkpoint(Record):
    name: str
    version: int
    state: Json
    scope: dict[str, str]
    updated_at: datetime


class LeaseClaim(Declared):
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
