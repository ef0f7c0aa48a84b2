"""What a fork knows of its original. Its program chooses the journal that it begins with.

fork/NAME       the approval that the kept entry NAME holds, as it was given again
"""

from pydantic import BaseModel, Field

from perdure.core import clock
from perdure.core.errors import Failure
from perdure.core.ids import derived_id
from perdure.core.records import InboxItem
from perdure.runtime.durable import inbox
from perdure.runtime.durable.run import Run

PREFIX = "fork"
_RESOLUTION_FIELDS = {"status", "reason", *(n for n in InboxItem.model_fields if "resolved" in n)}


class ForkOrigin(BaseModel):
    """What a fork keeps of its original. A stored format, as part of a plan."""

    approvals: list[str] = Field(default_factory=list)
    """The names of the kept entries in which a person allowed what comes after them."""
    writes: list[str] = Field(default_factory=list)
    """For a task: the ids of the kept calls, whose files count as its own."""


async def renew_approvals(run: Run, fork: ForkOrigin) -> None:
    """Ask again for each approval that the fork kept.

    Whoever approved the original's next steps has not approved these. Raises a Failure.
    """

    async def renew(name: str) -> None:
        original = InboxItem.model_validate(run.journal.get(name))
        now = clock.now()
        renewed_fields = {
            "id": derived_id("in", run.journal.execution_id, f"{PREFIX}/{name}"),
            "execution_id": run.journal.execution_id,
            "created_at": now,
            "expires_at": original.expires_at and now + (original.expires_at - original.created_at),
        }
        pending = InboxItem.model_validate(
            original.model_dump(exclude=_RESOLUTION_FIELDS) | renewed_fields
        )
        item = await inbox.ask(run, f"{PREFIX}/{name}", pending)
        if item.status != "approved":
            message = f"The approval of {item.step} was asked for again, and is {item.status}."
            raise Failure(message, code="step_failed")

    if fork.approvals:
        await run.journal.load([PREFIX, *fork.approvals])
        await run.parallel([renew(name) for name in fork.approvals])
