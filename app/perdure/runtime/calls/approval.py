"""What a call must pass before it is tried: its schema, the policies, and perhaps a person.

STEP/waiting        its record, while an approval is open
STEP/approval       the resolved approval
"""

from perdure.core import codec
from perdure.core.authority import ApprovalRequirements, combine_approvers, find_unmet_requirement
from perdure.core.codec import Json
from perdure.core.records import ActionRecord, ActionStatus, Error, InboxItem
from perdure.core.schemas import validation
from perdure.runtime.actions.action import Action, GrantedAction
from perdure.runtime.actions.arguments import read_arguments
from perdure.runtime.actions.policy import (
    PolicyCall,
    Ruling,
    evaluate_policies,
    find_deciding_rules,
)
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox


class CallRefused(Exception):
    """The end of a call without a result, with the status and error for its record."""

    def __init__(self, code: str, message: str, status: ActionStatus = "error") -> None:
        self.status = status
        self.error = Error(code=code, message=message)


def parse_arguments(arguments: Json, granted: GrantedAction, *, by_model: bool) -> dict[str, Json]:
    """Return the arguments as an object. The pinned schema guides it, so a replay reads alike."""
    if isinstance(arguments, str):
        try:
            if by_model:
                arguments = read_arguments(arguments, granted.pinned.parameters)
            else:
                arguments = codec.loads_untrusted(arguments) if arguments.strip() else {}
        except ValueError as error:
            raise CallRefused("invalid_arguments", f"The arguments are not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise CallRefused("invalid_arguments", "The arguments must be a JSON object.")
    return arguments


def require_current_action(granted: GrantedAction, record: ActionRecord) -> Action:
    """Return the action as it is configured now, or raise CallRefused if it cannot be called so.

    It is checked before every try, since the configuration may have changed during a wait.
    """
    action = granted.current
    if action is None or action.spec.dispatch != granted.pinned.dispatch:
        raise CallRefused("action_removed", f"{record.action} is no longer available.")
    for spec in granted.specs:
        if problems := validation.find_violations(spec.parameters, record.arguments, for_tool=True):
            raise CallRefused("invalid_arguments", "; ".join(problems))
    return action


async def request_approval(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> InboxItem | None:
    """Ask for approval if a rule requires it, and return the resolved item.

    A call that has been tried is not judged again. Raises CallRefused unless it is approved.
    """
    journal = context.run.journal
    name = f"{record.step}/approval"
    spec = granted.pinned
    prompt = spec.description or None
    if not inbox.was_asked(journal, name):
        if was_tried(context, record):
            return None
        require_current_action(granted, record)
        ruling = await check_policy(context, granted, record)
        by_rule = ruling.verdict == "ask"
        if not by_rule and not any(s.needs_approval(record.arguments) for s in granted.specs):
            return None
        prompt = (ruling.reason if by_rule else None) or prompt
        journal.record(f"{record.step}/waiting", record, "action_note")
    item = inbox.build_item(
        journal.execution_id,
        name,
        "approval",
        record.step,
        spec.approval_timeout,
        action=record.action,
        arguments=record.arguments,
        prompt=prompt,
        response_schema=spec.parameters,
        redact=record.redact,
        **_gather_requirements(context, granted, record),
    )
    return raise_if_refused(await inbox.ask(context.run, name, item))


async def recheck_approval(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord, approved: InboxItem
) -> None:
    """Raise CallRefused unless the approval suffices for the call as it now stands.

    The arguments may have been edited, and the rules changed, since the approval was asked.
    """
    await check_policy(context, granted, record)
    requirements = _gather_requirements(context, granted, record)
    if cause := find_unmet_requirement(approved.model_copy(update=requirements)):
        raise CallRefused(
            "denied", f"The approval does not suffice for this call. {cause}", "denied"
        )


async def check_policy(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> Ruling:
    """Return the strictest ruling of the policies and hooks. Raises CallRefused if it is `deny`."""
    if not (granted.policies or granted.hooks):
        return Ruling("allow")
    call = _as_policy_call(context, granted, record)
    ruling = await evaluate_policies(call, granted.policies, granted.hooks)
    if ruling.verdict == "deny":
        reason = f": {ruling.reason}" if ruling.reason else "."
        raise CallRefused("denied", f"Policy does not allow this call{reason}", "denied")
    return ruling


def _gather_requirements(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> ApprovalRequirements:
    rules = find_deciding_rules(_as_policy_call(context, granted, record), granted.policies)
    return combine_approvers(
        [*(s.approvers for s in granted.specs), *(rule.approvers for rule in rules)]
    )


def _as_policy_call(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> PolicyCall:
    execution_id = context.run.journal.execution_id
    return PolicyCall(
        record.action, granted.effect, record.arguments, context.tenant, context.agent, execution_id
    )


def was_tried(context: ExecutionContext, record: ActionRecord) -> bool:
    """Tell whether the journal has the call's first try."""
    return context.run.journal.get(f"{record.step}/try/1") is not None


def raise_if_refused(item: InboxItem) -> InboxItem:
    """Return the item, or raise CallRefused if it was denied or has expired."""
    if item.status == "denied":
        reason = f": {item.reason}" if item.reason else "."
        if item.kind == "clarification":
            raise CallRefused("denied", f"The user declined to answer{reason}", "denied")
        raise CallRefused("denied", f"The call was denied and not run{reason}", "denied")
    if item.status == "expired":
        what = "it is not known whether it ran" if item.kind == "call" else "the call was not run"
        raise CallRefused(
            "expired", f"Nobody answered the {item.kind} in time, so {what}.", "expired"
        )
    return item
