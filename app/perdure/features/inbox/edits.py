"""Judging an approver's edit while its item is still open.

The worker judges the call again before it runs it, since the rules may change in between.
"""

from dataclasses import dataclass
from typing import NamedTuple

from perdure.core import codec
from perdure.core.errors import Forbidden, Invalid
from perdure.core.records import ActionRecord, InboxItem
from perdure.db.database import Database
from perdure.engine.store import executions, steps
from perdure.features.actions.service import ActionService
from perdure.features.users.secrets import SecretService
from perdure.runtime.actions.action import ActionSpec, GrantedAction
from perdure.runtime.actions.identity import Identity
from perdure.runtime.actions.policy import Policy, Rule
from perdure.runtime.calls import approval
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program


class JudgedEdit(NamedTuple):
    """An edit that no rule denies."""

    judgement: approval.Judgement
    title: str | None


@dataclass(frozen=True)
class EditJudge:
    """Applies a waiting call's rules to other arguments."""

    database: Database
    actions: ActionService
    secrets: SecretService

    async def judge(self, tenant: str, edited: InboxItem) -> JudgedEdit | None:
        """Return what the edit needs, or None if the item is not a call's. Raises a Refusal."""
        id = edited.execution_id
        async with self.database.connection() as connection:
            execution = await executions.find(connection, tenant, id)
            waiting = await steps.find(connection, id, f"{edited.step}/waiting")
            if not (execution and waiting):
                return None
            noted = await steps.find(connection, id, f"{edited.step}/approval/policies")
            plan = Plan.decode(await executions.read_plan(connection, id))
            secrets = await self.secrets.read(connection, id)

        async def load_secrets() -> dict[str, str]:
            return secrets

        identity = Identity(plan.user, plan.context, load_secrets)
        await identity.refresh()
        record = ActionRecord.model_validate(codec.loads(waiting) | {"arguments": edited.arguments})
        granted = await self._grant(tenant, plan, record, _list_policies(plan, noted))
        try:
            if granted.current:
                approval.require_current_action(granted, record)
            judgement = await approval.judge_call(
                granted, record, identity, tenant=tenant, agent=execution["agent"], execution_id=id
            )
        except approval.CallRefused as refusal:
            if refusal.status == "denied":
                raise Forbidden(refusal.error.message, code="denied_by_policy") from None
            raise Invalid(f"arguments: {refusal.error.message}") from None
        return JudgedEdit(judgement, approval.format_title(granted, record))

    async def _grant(
        self, tenant: str, plan: Plan, record: ActionRecord, policies: list[Policy]
    ) -> GrantedAction:
        catalog = await self.actions.load_tenant_config(tenant, [record.action])
        pinned = plan.actions.get(record.action)
        current = catalog.action(record.action)
        if (
            pinned is None
        ):  # a server's or a skill's tool, or a workflow's step: only policy is known
            title = current.spec.title if current else None
            pinned = ActionSpec(kind="built_in", effect=record.effect or "write", title=title)
            current = None
        faced = [catalog.policy, *policies]
        return GrantedAction(record.action, pinned, current, faced, catalog.hooks)


def _list_policies(plan: Plan, noted: str | None) -> list[Policy]:
    """Return the call's own policies. An earlier release noted none, so the plan's stand in."""
    if noted:
        written = codec.loads(noted)["policies"]
        return [[Rule.model_validate(rule) for rule in policy] for policy in written]
    program = find_program(plan)
    return [*program.list_policies(), *plan.request.policy]
