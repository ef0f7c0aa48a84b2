"""A call whose effect lies in Postgres, so that it commits together with its journal entry.

It happens exactly once, and its outcome is never unknown. Entries, under the call's step:

    STEP/try/1      noted before it starts
    STEP/effect     its record, stored by the transaction that made its change
"""

import asyncio
import random
from contextlib import suppress

from perdure.runtime.actions.action import Action, ActionFailed, CallContext, NotSent
from perdure.runtime.core import clock
from perdure.runtime.core.events import ActionStarted
from perdure.runtime.core.records import ActionRecord
from perdure.runtime.durable.journal import Staged
from perdure.runtime.durable.run import Run

MAX_OVERTAKEN = 50


class Overtaken(Exception):
    """What was staged is out of date, and should be worked out again."""


class AtomicCall:
    def __init__(self, run: Run, record: ActionRecord) -> None:
        self._run, self._journal, self.record = run, run.journal, record
        self._name = f"{record.step}/effect"
        if (entry := self._journal.get(self._name)) is not None:
            self.record = ActionRecord.model_validate(entry)

    async def make(self, action: Action) -> None:
        """Its `invoke` gives something `Staged`. Raises ActionFailed."""
        assert action.invoke
        await self._run.may_start()
        self._begin()
        context = CallContext(self.record.id, self._journal.execution_id, self.record.step)
        overtaken = 0
        while overtaken < MAX_OVERTAKEN:
            try:
                async with action.queued():
                    return await self._commit(await action.invoke(self.record.arguments, context))
            except NotSent:
                await asyncio.sleep(1)
            except Overtaken:
                overtaken += 1
                await asyncio.sleep(random.uniform(0, 0.02 * overtaken))
        raise ActionFailed("Others keep changing it. Try again later.")

    def _begin(self) -> None:
        step = self.record.step
        self.record = self.record.model_copy(update={"tries": 1, "started_at": clock.now()})
        if self._journal.get(f"{step}/try/1") is None:
            # Noted as waiting, since an execution that ends before the commit has done nothing.
            self._journal.record(f"{step}/try/1", self.record, "action_note")
            running = self.record.model_copy(update={"status": "running"})
            self._journal.emit(ActionStarted(step=step, record=running))

    async def _commit(self, staged: Staged[object]) -> None:
        async def work(transaction: object) -> ActionRecord:
            done = {"status": "success", "result": await staged(transaction)}
            return self.record.model_copy(update=done)

        committing = self._journal.transact(self._name, work, "action_note")
        try:
            self.record = ActionRecord.model_validate(await asyncio.shield(committing))
        except asyncio.CancelledError:
            if not self._run.stopping:  # only its branch was cancelled: the record must be true
                with suppress(ActionFailed, Overtaken):
                    self.record = ActionRecord.model_validate(await committing)
            raise
