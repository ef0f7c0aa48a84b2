"""What a call must pass before it is tried: its schema, the policies, and perhaps a person.

STEP/waiting        its record, while an approval is open
STEP/approval       the resolved approval
"""

from perdure.core import codec
from perdure.core.authority import ApprovalRequirements, demands_of, shortfall
from perdure.core.codec import Json
from perdure.core.records import ActionRecord, ActionStatus, Error, InboxItem
from perdure.core.schemas import validation
from perdure.runtime.actions.action import Action, GrantedAction
from perdure.runtime.actions.arguments import read_arguments
from perdure.runtime.actions.policy import PolicyCall, Ruling, deciding, judge
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox


class CallRefused(Exception):
    """The call ends without a result."""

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
    """Checked before every try, since the configuration may have changed during a wait."""
    action = granted.current
    if action is None or action.spec.manner != granted.pinned.manner:
        raise CallRefused("action_removed", f"{record.action} is no longer available.")
    for spec in granted.specs:
        if problems := validation.violations(spec.parameters, record.arguments, for_tool=True):
            raise CallRefused("invalid_arguments", "; ".join(problems))
    return action


async def request_approval(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> InboxItem | None:
    """The one that it needed, if it did. A call that was tried is not judged again."""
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
    asked = inbox.build_item(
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
        **_demands(context, granted, record),
    )
    return raise_if_refused(await inbox.ask(context.run, name, asked))


async def recheck_approval(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord, approved: InboxItem
) -> None:
    """The arguments may have been edited, and the rules changed, since the approval was asked."""
    await check_policy(context, granted, record)
    if cause := shortfall(approved.model_copy(update=_demands(context, granted, record))):
        raise CallRefused(
            "denied", f"The approval does not suffice for this call. {cause}", "denied"
        )


async def check_policy(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> Ruling:
    """Raises Refused if it is denied."""
    if not (granted.policies or granted.hooks):
        return Ruling("allow")
    call = _as_policy_call(context, granted, record)
    if (ruling := await judge(call, granted.policies, granted.hooks)).verdict == "deny":
        reason = f": {ruling.reason}" if ruling.reason else "."
        raise CallRefused("denied", f"Policy does not allow this call{reason}", "denied")
    return ruling


def _demands(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> ApprovalRequirements:
    rules = deciding(_as_policy_call(context, granted, record), granted.policies)
    return demands_of([*(s.approvers for s in granted.specs), *(rule.approvers for rule in rules)])


def _as_policy_call(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> PolicyCall:
    id = context.run.journal.execution_id
    return PolicyCall(
        record.action, granted.effect, record.arguments, context.tenant, context.agent, id
    )


def was_tried(context: ExecutionContext, record: ActionRecord) -> bool:
    return context.run.journal.get(f"{record.step}/try/1") is not None


def raise_if_refused(item: InboxItem) -> InboxItem:
    if item.status == "denied":
        reason = f": {item.reason}" if item.reason else "."
        what = "The user declined to answer" if item.kind == "clarification" else ""
        raise CallRefused(
            "denied", f"{what or 'The call was denied and not run'}{reason}", "denied"
        )
    if item.status == "expired":
        what = "it is not known whether it ran" if item.kind == "call" else "the call was not run"
        raise CallRefused(
            "expired", f"Nobody answered the {item.kind} in time, so {what}.", "expired"
        )
    return item
