"""What a call must pass before it is tried: its schema, the policies, and perhaps a person.

STEP/waiting        its record, while an approval is open
STEP/approval       the resolved approval
STEP/approval/policies  those that it faces besides the tenant's, for judging an edit
STEP/approval/guarded   what the input guards changed in a user's reason for denying it
"""

from typing import NamedTuple

from perdure.core import codec
from perdure.core.authority import ApprovalRequirements, combine_approvers, find_unmet_requirement
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import ExpressionFailed, evaluate
from perdure.core.records import ActionRecord, ActionStatus, Error, InboxItem
from perdure.core.redaction import redact
from perdure.core.schemas import validation
from perdure.runtime.actions.action import Action, GrantedAction
from perdure.runtime.actions.arguments import read_arguments
from perdure.runtime.actions.identity import Identity
from perdure.runtime.actions.policy import (
    PolicyCall,
    Ruling,
    find_deciding_rules,
    pick_strictest,
)
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox

MAX_TITLE_CHARS = 200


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
    bound = granted.bindings
    if not by_model and (given := sorted(bound.keys() & arguments.keys())):
        raise CallRefused("invalid_arguments", f"{given[0]} is bound, so no caller can set it.")
    return {name: value for name, value in arguments.items() if name not in bound}


def format_title(granted: GrantedAction, record: ActionRecord) -> str | None:
    """Fill in the action's title, or return None if it has none that fits these arguments.

    It sees the arguments redacted, so that it can be shown to anyone who sees the call.
    """
    if not granted.pinned.title:
        return None
    try:
        title = evaluate(granted.pinned.title, {"arguments": redact(record).arguments})
    except ExpressionFailed:
        return None
    text = " ".join(codec.as_text(title).split())
    return text if len(text) <= MAX_TITLE_CHARS else f"{text[: MAX_TITLE_CHARS - 1]}…"


def bind_arguments(
    identity: Identity, granted: GrantedAction, record: ActionRecord
) -> dict[str, Json]:
    """Return the arguments to send: the record's, and the bound ones. Raises CallRefused.

    The record never holds the bound ones, since a later turn's model is shown it.
    """
    arguments = dict(record.arguments)
    for name, value in granted.bindings.items():
        try:
            arguments[name] = identity.fill(value) if isinstance(value, str) else value
        except ExpressionFailed as error:
            cause = f"The call was not sent, because {name} cannot be bound. {error.message}"
            raise CallRefused("action_failed", cause) from None
    return arguments


def require_current_action(granted: GrantedAction, record: ActionRecord) -> Action:
    """Return the action as it is configured now, or raise CallRefused if it cannot be called so.

    It is checked before every try, since the configuration may have changed during a wait.
    """
    action = granted.current
    if action is None or action.spec.dispatch != granted.pinned.dispatch:
        raise CallRefused("action_removed", f"{record.action} is no longer available.")
    bound = granted.bindings
    for spec in granted.specs:
        schema = (spec.model_copy(update={"bind": bound}) if bound else spec).open_parameters
        if problems := validation.find_violations(schema, record.arguments, for_tool=True):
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
    requirements: ApprovalRequirements = {}
    if not inbox.was_asked(journal, name):
        if was_tried(context, record):
            return None
        require_current_action(granted, record)
        judgement = await _judge(context, granted, record)
        if not judgement.needs_approval:
            return None
        prompt = judgement.reason or prompt
        requirements = judgement.requirements
        journal.record(f"{record.step}/waiting", record, "action_note")
        if own := [policy for policy in granted.policies if policy is not context.catalog.policy]:
            written = [[rule.model_dump() for rule in policy] for policy in own]
            journal.record(f"{name}/policies", {"policies": written}, "note")
    schema = spec.open_parameters
    if spec.bind:
        schema = {"propertyNames": {"not": {"enum": list(spec.bind)}}} | schema
    item = inbox.build_item(
        journal.execution_id,
        name,
        "approval",
        record.step,
        spec.approval_timeout,
        action=record.action,
        title=record.title,
        arguments=record.arguments,
        prompt=prompt,
        response_schema=schema,
        redact=record.redact,
        **requirements,
    )
    item = await inbox.ask(context.run, name, item)
    if context.guards and item.for_user and item.status == "denied" and item.reason:
        reason = await context.guards.check("input", f"{name}/guarded", item.reason)
        item = item.model_copy(update={"reason": reason})
    return raise_if_refused(item)


async def recheck_approval(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord, approved: InboxItem
) -> None:
    """Raise CallRefused unless the approval suffices for the call as it now stands.

    The arguments may have been edited, and the rules changed, since the approval was asked.
    """
    judgement = await _judge(context, granted, record)
    if cause := judgement.find_unmet_requirement(approved):
        raise CallRefused(
            "denied", f"The approval does not suffice for this call. {cause}", "denied"
        )


class Judgement(NamedTuple):
    """What the rules ask of a call that they do not deny."""

    needs_approval: bool
    reason: str | None
    requirements: ApprovalRequirements

    def find_unmet_requirement(self, approved: InboxItem) -> str | None:
        """Return why that approval does not suffice for the call, or None."""
        for_user = self.requirements["for_user"] or not self.needs_approval
        changes = {**self.requirements, "for_user": for_user}
        return find_unmet_requirement(approved.model_copy(update=changes))


async def _judge(
    context: ExecutionContext, granted: GrantedAction, record: ActionRecord
) -> Judgement:
    return await judge_call(
        granted,
        record,
        context.identity,
        tenant=context.tenant,
        agent=context.agent,
        execution_id=context.run.journal.execution_id,
    )


async def judge_call(
    granted: GrantedAction,
    record: ActionRecord,
    identity: Identity,
    *,
    tenant: str,
    agent: str | None,
    execution_id: str,
) -> Judgement:
    """Apply the policies, the hooks and the action's own rule. Raises CallRefused on a `deny`."""
    call = PolicyCall(
        record.action,
        granted.effect,
        bind_arguments(identity, granted, record),
        tenant,
        agent,
        execution_id,
        identity.user,
        identity.context,
        dict(identity.secrets),
    )
    rules = find_deciding_rules(call, granted.policies)
    by_hooks = [await hook(call) for hook in granted.hooks]
    ruling = pick_strictest([*(Ruling(rule.verdict, rule.reason) for rule in rules), *by_hooks])
    reason = identity.redact(ruling.reason)
    if ruling.verdict == "deny":
        ending = f": {reason}" if reason else "."
        raise CallRefused("denied", f"Policy does not allow this call{ending}", "denied")
    asking = [spec.approvers for spec in granted.specs if spec.needs_approval(call)]
    asking += [rule.approvers for rule in rules if rule.verdict == "ask"]
    asking += [None for each in by_hooks if each.verdict == "ask"]
    standing = [spec.approvers for spec in granted.specs if spec.approvers]
    return Judgement(
        needs_approval=bool(asking),
        reason=reason if ruling.verdict == "ask" else None,
        requirements=combine_approvers([*asking, *standing]),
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
