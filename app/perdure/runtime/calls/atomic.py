"""Committing a call's changes to the workspace together with its record.

An `atomic` action has no other effect. So it happens exactly once, however often it is begun, and
its outcome is never unknown. Entries, under the call's step:

    STEP/try/1      noted before an atomic action starts
    STEP/effect     the record, stored by the transaction that made the changes
"""

import asyncio
from contextlib import nullcontext, suppress

from perdure.core import clock
from perdure.core.backoff import Backoff
from perdure.core.events import ActionStarted
from perdure.core.records import ActionRecord
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    StaleChanges,
)
from perdure.runtime.actions.context import ActionContext, merge_result
from perdure.runtime.context import ExecutionContext

MAX_CONFLICTS = 50
"""How often a call starts again because another write came before its commit."""
_AFTER_CONFLICT = Backoff(first=0.02, longest=1.0, factor=1.2, jitter=(0, 1))


class Committer:
    """The storing of one call's result, with whatever it staged for the workspace.

    `record` is always the call's true state, also after an exception.
    """

    def __init__(
        self, context: ExecutionContext, record: ActionRecord, max_chars: int | None
    ) -> None:
        """Prepare to store the call. A result longer than `max_chars` becomes an artifact."""
        self._context = context
        self._run = context.run
        self._journal = context.run.journal
        self.record = record
        self._max_chars = max_chars

    async def call_atomically(self, action: Action) -> None:
        """Make the whole call of an atomic action. Raises ActionFailed."""
        assert action.invoke
        await self._run.pause_if_draining()
        name = self._begin()
        conflicts = 0
        while conflicts < MAX_CONFLICTS:
            action_context = self._context.open_action_context(self.record, name)
            try:
                lock = (
                    action_context.workspace.lock_writes() if action.is_exclusive else nullcontext()
                )
                async with lock:
                    result = await action.invoke(
                        self.record.arguments, CallContext.from_action_context(action_context)
                    )
                    done = self.record.model_copy(update={"status": "success", "result": result})
                    return await self.store_result(
                        action_context, done, holds_lock=action.is_exclusive
                    )
            except NotSent:
                await asyncio.sleep(1)
                await self._run.pause_if_draining()
            except OutcomeUnknown as error:  # nothing was committed, so it is known after all
                await self._run.pause_if_draining()  # in a drain, the next worker begins it again
                raise ActionFailed(str(error)) from None
            except StaleChanges:
                conflicts += 1
                await asyncio.sleep(_AFTER_CONFLICT.pause_after(conflicts))
        raise ActionFailed("Others keep changing it. Try again later.")

    async def store_result(
        self, action_context: ActionContext, done: ActionRecord, *, holds_lock: bool = False
    ) -> None:
        """Store the result of a try that succeeded, with the changes that it staged."""
        if self._max_chars:
            done = await artifacts.digest_result(action_context, done, self._max_chars)
        if action_context.isolation:
            done = done.model_copy(update={"isolation": action_context.isolation})
        if not action_context.changes:
            self.record = done
            return
        async with nullcontext() if holds_lock else action_context.workspace.lock_writes():
            await self._commit(action_context, done)

    async def _commit(self, action_context: ActionContext, done: ActionRecord) -> None:
        async def apply_changes(transaction: object) -> ActionRecord:
            additions = [await change(transaction) for change in action_context.changes]
            result = merge_result(done.result, additions)
            return done.model_copy(update={"result": result, "artifacts": action_context.artifacts})

        committing = self._journal.transact(effect_name(done.step), apply_changes, "action_note")
        try:
            self.record = ActionRecord.model_validate(await asyncio.shield(committing))
        except asyncio.CancelledError:
            if not self._run.stopping:  # only its branch was cancelled: the record must be true
                with suppress(ActionFailed, StaleChanges):
                    self.record = ActionRecord.model_validate(await committing)
            raise

    def _begin(self) -> str:
        step = self.record.step
        self.record = self.record.model_copy(update={"tries": 1, "started_at": clock.now()})
        name = f"{step}/try/1"
        if self._journal.get(name) is None:
            # Noted as waiting, since an execution that ends before the commit has done nothing.
            self._journal.record(name, self.record, "action_note")
            running = self.record.model_copy(update={"status": "running"})
            self._journal.emit(ActionStarted(step=step, record=running))
        return name


def effect_name(step: str) -> str:
    """Return the name of the journal entry that commits with the call's changes."""
    return f"{step}/effect"
