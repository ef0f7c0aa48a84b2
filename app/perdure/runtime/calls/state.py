"""A call in progress: its record, its action, and what a person decides of an unknown outcome."""

import asyncio

from perdure.core.codec import Json
from perdure.core.events import ActionFinished
from perdure.core.records import ActionRecord, InboxItem
from perdure.runtime.actions.action import (
    Action,
    GrantedAction,
    ResourceUnavailable,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.calls import approval
from perdure.runtime.calls.approval import CallRefused
from perdure.runtime.calls.atomic import Committer
from perdure.runtime.calls.unknown import build_decision, decision_name, try_name
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox
from perdure.runtime.guards import GuardPoint


class CallState:
    """The state of one call, and what all three ways of dispatching it share."""

    def __init__(
        self,
        context: ExecutionContext,
        granted: GrantedAction,
        record: ActionRecord,
        for_model: bool,
    ) -> None:
        self.context = context
        self.run = context.run
        self.journal = context.run.journal
        self.granted = granted
        self.record = record
        record.effect = granted.effect
        record.redact = sorted({path for spec in granted.specs for path in spec.redact})
        is_guarded = for_model or granted.name in context.actions  # unlike a handler or a step
        guards = context.guards if is_guarded and granted.pinned.kind != "agent" else None
        record.is_guarded = bool(guards and getattr(guards.spec, get_guard_point(granted)))
        self.for_model = for_model
        is_digested = for_model and not record.is_guarded  # or else once its guards have passed it
        self.max_result_chars = granted.pinned.max_result_chars if is_digested else None
        self.pending_write: asyncio.Task[ActionRecord] | None = None
        """A write that was sent, and whose result is not durable yet."""

    async def prepare_action(self, name: str) -> Action:
        """Return the action once its resource is ready. Raises CallRefused."""
        action = approval.require_current_action(self.granted, self.record)
        await self.context.identity.refresh()
        await self.run.pause_if_draining()
        if action.prepare:
            try:
                await action.prepare(
                    self.context.open_action_context(self.record, f"{name}/prepare")
                )
            except ResourceUnavailable as error:
                raise CallRefused(error.code, str(error)) from None
            await self.run.pause_if_draining()
        return self.context.interceptor.wrap_action(action)

    async def store_result(self, action_context: ActionContext) -> None:
        """Store a successful try's result, with the changes that it staged."""
        committer = Committer(self.context, self.record, self.max_result_chars)
        try:
            await committer.store_result(action_context, self.record)
        except BaseException:
            if self.pending_write:
                self.journal.attach_late(self.build_decision_item().id, self.pending_write)
            raise
        finally:
            self.record = committer.record

    async def commit_write(self) -> None:
        """Commit the result of a write that was sent.

        If the fence refuses a write's result, whoever decides on it should still see it.
        """
        if write := self.pending_write:
            try:
                await self.journal.commit()
            except BaseException:
                self.journal.attach_late(self.build_decision_item().id, write)
                raise
            self.pending_write = None

    async def ask_for_decision(self) -> bool:
        """Ask a person what became of a try.

        Return whether it is done, and False to try again. Raises CallRefused if they found that it
        failed.
        """
        item = await inbox.ask(self.run, decision_name(self.record), self.build_decision_item())
        if item.value["outcome"] == "failed":
            raise CallRefused(
                "action_failed", "An operator found that the action did not take effect."
            )
        if item.value["outcome"] == "done":
            self.update(status="success", result=item.value.get("result"), error=None)
            await self.store_result(
                self.context.open_action_context(self.record, decision_name(self.record))
            )
        return self.record.status == "success"

    def build_decision_item(self) -> InboxItem:
        return build_decision(self.journal.execution_id, self.record)

    def record_outcome(self) -> None:
        """Journal a try that settled nothing."""
        self.journal.record(f"{try_name(self.record)}/outcome", self.record, "action_note")
        if self.record.status == "unknown":
            self.journal.emit(ActionFinished(step=self.record.step, record=self.record))

    def set_arguments(self, arguments: Json) -> None:
        """Give the record these arguments, and the title that goes with them."""
        self.update(arguments=arguments)
        if self.granted.pinned.title:
            self.update(title=approval.format_title(self.granted, self.record))

    def update(self, **changes: object) -> None:
        """Change the record in a copy, since the journal and events refer to the earlier one."""
        self.record = self.record.model_copy(update=changes)


def get_guard_point(granted: GrantedAction) -> GuardPoint:
    """Return which guards a call's result faces. A person's answer to a question is input."""
    return "input" if granted.pinned.kind == "question" else "results"


def mark_failed(record: ActionRecord, refusal: CallRefused) -> ActionRecord:
    """Return a copy of the record with the refusal's status and error."""
    return record.model_copy(update={"status": refusal.status, "error": refusal.error})
