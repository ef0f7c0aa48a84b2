"""Waiting, with no worker, for a person to sign in to what an action runs on."""

from perdure.core.records import InboxItem
from perdure.runtime.actions.action import SignInRequired
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.calls.approval import CallRefused
from perdure.runtime.durable import inbox
from perdure.runtime.durable.run import Run

MAX_SIGN_INS = 3
"""For one call, or for one server's list of tools. A server may ask for ever."""
CODE = "sign_in_required"


def build_sign_in(action_context: ActionContext, name: str, required: SignInRequired) -> InboxItem:
    """Build the inbox item that has the link."""
    record = action_context.record
    redact = action_context.identity.redact
    details = inbox.describe_link(redact(required.prompt), redact(required.url))
    details["redact"] = record.redact
    if required.is_private:
        details |= inbox.ItemDetails(prompt=required.prompt, redact=[*record.redact, "url"])
    if record.action:
        details |= inbox.ItemDetails(action=record.action, arguments=record.arguments)
    return inbox.build_item(
        action_context.execution_id, name, "clarification", record.step, required.seconds, **details
    )


async def wait_for_sign_in(run: Run, name: str, item: InboxItem) -> None:
    """Return once the item is answered. Raises CallRefused if it is denied or expires."""
    item = await inbox.ask(run, name, item)
    if item.status == "denied":
        reason = f": {item.reason}" if item.reason else "."
        raise CallRefused("denied", f"The user declined to sign in{reason}", "denied")
    if item.status != "answered":
        raise CallRefused("expired", "Nobody signed in in time.", "expired")
