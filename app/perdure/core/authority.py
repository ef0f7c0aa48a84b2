"""Who may do what: scopes for requests, and roles with `Approvers` for approvals."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self, TypedDict

from pydantic import Field, model_validator

from perdure.core.models import Name, StrictModel
from perdure.core.records import FlagIfSet, InboxItem

Scope = Literal["read", "run", "approve", "define", "metrics", "admin"]
Roles = Annotated[list[Name], Field(max_length=100)]


class Approvers(StrictModel):
    """What it takes to approve, besides the scope."""

    role: Name | None = None
    not_requester: bool = Field(False, description="Not the key or person that started it.")
    user: FlagIfSet = Field(False, description="The execution's own user may decide as well.")

    @model_validator(mode="after")
    def _check_user_is_allowed(self) -> Self:
        if self.user and self.not_requester:
            raise ValueError("the user is the requester, so give user or not_requester")
        return self


ApproversIfAny = Annotated[Approvers | None, Field(exclude_if=lambda given: given is None)]
"""Left out when there are none, so that a definition is stored as earlier releases stored it."""


class ApprovalRequirements(TypedDict, total=False):
    """The fields of an inbox item that say who may approve it."""

    required_roles: list[str]
    not_requester: bool
    for_user: bool


def combine_approvers(rules: Iterable[Approvers | None]) -> ApprovalRequirements:
    """Combine the rules into what an approver must meet. All hold, so none can loosen another.

    None stands for a rule that asks for approval and names no approvers: it asks an operator.
    """
    rules = list(rules)
    given = [rule for rule in rules if rule]
    return {
        "required_roles": sorted({rule.role for rule in given if rule.role}),
        "not_requester": any(rule.not_requester for rule in given),
        "for_user": bool(rules) and all(rule and rule.user for rule in rules),
    }


def find_unmet_requirement(approved: InboxItem) -> str | None:
    """Return why the item's approver does not meet its requirements, or None."""
    if approved.resolved_by_user:
        return None if approved.for_user else "It must be approved by an operator."
    if lacking := [r for r in approved.required_roles if r not in approved.resolved_by_roles]:
        return f"It must be approved by someone with the role {lacking[0]!r}."
    if approved.not_requester and approved.resolved_by_requester:
        return "It must be approved by someone other than whoever started the execution."
    return None
