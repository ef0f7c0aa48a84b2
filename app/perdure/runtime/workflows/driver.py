"""Running a workflow's function durably: replaying its history, and then carrying on.

Each input is journaled together with the steps that it led to, before any of them starts. So a
replay sees at once where changed code would have done something else, and nothing is acted on.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import Cancelled, Failure, LimitExceeded, Refusal, StepFailed
from perdure.core.events import FlowPublished, FlowSealed, FlowSignal
from perdure.core.records import InboxItem, Wait
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.branches import Branch, cancel_and_wait, wait_for_cleanup
from perdure.runtime.durable.journal import CANCEL_TOPIC, SIGNALS_TOPIC, DeferCancel, find_enclosing
from perdure.runtime.guards import select_publishable
from perdure.runtime.workflows.commands import Command, Sleep
from perdure.runtime.workflows.context import WorkflowContext, current_context
from perdure.runtime.workflows.history import (
    MAX_HISTORY_BYTES,
    Activation,
    WorkflowInput,
    WorkflowStart,
    log_name,
)
from perdure.runtime.workflows.instance import (
    ContinueAsNew,
    Reaction,
    WorkflowInstance,
)
from perdure.runtime.workflows.operations import Operations
from perdure.runtime.workflows.undo import undo_writes

T = TypeVar("T")
Main = Callable[[WorkflowContext, Json], Coroutine[Any, Any, Json]]
log = logging.getLogger(__name__)

REPLAY_SLICE_SECONDS = 0.02
"""How long a replay may keep the worker's event loop at a time."""


class WorkflowDriver:
    """One run of one function. A flow's handler is not `is_main`, and so gets no mail."""

    def __init__(self, operations: Operations, main: Main, *, is_main: bool) -> None:
        self._operations = operations
        self._context = operations.context
        self._prefix = operations.prefix
        self._run = self._context.run
        self._journal = self._run.journal
        self._is_main = is_main
        self.instance = WorkflowInstance(partial(_enter, self._context, main), is_main)
        self._log_length = 0
        self._log_bytes = 0
        self._stop: Json = None
        """The error that ended it from outside its code."""
        self._running: dict[str, Branch[None]] = {}
        self._stopping: set[Branch[None]] = set()
        self._reports: deque[WorkflowInput] = deque()
        self._timers: deque[WorkflowInput] = deque()
        """They lose to whatever else has happened by the time they are seen."""
        self._undoable: dict[str, Command] = {}
        self._defers_cancel = False
        self._wake: asyncio.Future[None] | None = None

    async def run(self, start: WorkflowStart) -> Json:
        """Return the function's result. Raises a Failure, ContinueAsNew or CodeMismatch."""
        self._journal.observers.append(self._notice_question)
        try:
            await self._replay()
            self.instance.is_replaying = False
            if self._is_main:
                self._run.on_time_limit = self._report_limit
            if not self._log_length:
                await self._apply(WorkflowInput(kind="start", value=start))
            elif not self._has_ended:
                await self._resume_steps()
            while not self._has_ended:
                await self._take_next_input()
            await self._stop_steps()
            return await self._finish()
        finally:
            self._journal.observers.remove(self._notice_question)
            if self._is_main:
                self._run.on_time_limit = None
            asyncio.get_running_loop().call_soon(self.instance.loop.close)
            await cancel_and_wait(list(self._running.values()))

    @property
    def _has_ended(self) -> bool:
        return bool(self._stop or self.instance.ending)

    # Replaying

    async def _replay(self) -> None:
        await self._journal.load([f"{self._prefix}/@log", f"{self._prefix}/@pins"])
        while self._journal.get(log_name(self._prefix, self._log_length + 1)) is not None:
            await _call_outside_task(self._replay_slice)

    def _replay_slice(self) -> None:
        deadline = time.monotonic() + REPLAY_SLICE_SECONDS
        while time.monotonic() < deadline:
            entry = self._journal.get(log_name(self._prefix, self._log_length + 1))
            if entry is None:
                return
            recorded = Activation.model_validate(entry)
            self._log_length += 1
            self._log_bytes += len(codec.encode(entry))
            if recorded.kind == "stop":
                self._stop = recorded.value
                continue
            reaction = self.instance.react(recorded, recorded.at)
            self.instance.name_as_recorded(reaction, recorded)
            self._note_undoable(reaction)

    async def _resume_steps(self) -> None:
        await self._journal.load([self._path(name) for name in self.instance.open])
        for name in self.instance.open:
            self._start_step(name)
        # Each must be back at its wait before it can be cancelled, or it would not clean up.
        await self._run.wait_for_replay()

    # Carrying on

    async def _take_next_input(self) -> None:
        run = self._run
        if self._is_main and run.take(CANCEL_TOPIC):
            self._record_stop(Cancelled("The execution was cancelled."))
        elif self._reports:
            await self._apply(self._reports.popleft())
        elif self._is_main and (message := run.peek(SIGNALS_TOPIC)):
            await self._apply(WorkflowInput.model_validate(message.body))
            run.take(SIGNALS_TOPIC)  # in the same commit as the input
        elif self._timers:
            await self._apply(self._timers.popleft())
        elif self._running or self.instance.listeners:
            self._wake = run.expect(*([SIGNALS_TOPIC, CANCEL_TOPIC] if self._is_main else []))
            await run.park(self._wake, self._describe_waits)
        else:
            cause = "The workflow awaits something that none of its steps or waits can finish."
            self._record_stop(Failure(cause, code="workflow_failed"))

    async def _apply(self, input: WorkflowInput) -> None:
        instance = self.instance
        if input.kind == "stop":
            self._record_stop(Failure(**input.value))
            return
        if input.kind in ("done", "failed", "asking") and input.name not in instance.open:
            return  # it was cancelled while this was on its way
        if input.kind in ("done", "failed"):
            del self._running[input.name]
        reaction = await _call_outside_task(partial(instance.react, input, clock.now().timestamp()))
        instance.name_new(reaction)
        published = [
            passed
            for value in reaction.published
            for passed in await select_publishable(self._context.guards, self._prefix, value)
        ]
        self._record(
            Activation(
                **vars(input),
                at=instance.loop.now,
                started={each.name: each.command.fingerprint for each in reaction.issued},
                cancelled=reaction.cancelled,
                defaults=instance.defaults.made,
                ending=instance.ending,
                cause=_find_failed_step(instance.error) if instance.ending else None,
            )
        )
        self._announce(input, published)
        if exceeded := self._find_exceeded_limit():
            self._record_stop(exceeded)
            return
        self._note_undoable(reaction)
        for name in reaction.cancelled:
            self._cancel_step(name)
        for issued in reaction.issued:
            self._journal.begin(self._path(issued.name))
            self._start_step(issued.name)

    def _record(self, activation: Activation) -> None:
        entry = activation.model_dump(exclude_defaults=True)
        self._log_length += 1
        self._log_bytes += len(codec.encode(entry))
        self._journal.record(log_name(self._prefix, self._log_length), entry)

    def _record_stop(self, failure: Failure) -> None:
        self._stop = {"code": failure.code, "message": failure.message}
        self._record(Activation(kind="stop", value=self._stop, at=self.instance.loop.now))

    def _announce(self, input: WorkflowInput, published: list[Json]) -> None:
        if input.kind == "signal":
            self._journal.emit(FlowSignal(name=input.name))
        elif input.kind == "seal":
            self._journal.emit(FlowSealed())
        for value in published:
            self._journal.emit(FlowPublished(step=self._prefix, value=value))

    def _find_exceeded_limit(self) -> LimitExceeded | None:
        if self.instance.ending:
            return None
        max_steps = self._context.budget.limits.max_steps
        if self.instance.steps > max_steps:
            return LimitExceeded("max_steps", max_steps)
        if self._log_bytes + self.instance.published_bytes > MAX_HISTORY_BYTES:
            return LimitExceeded("max_history_bytes", MAX_HISTORY_BYTES)
        return None

    # Steps

    def _path(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def _note_undoable(self, reaction: Reaction) -> None:
        for issued in reaction.issued:
            if issued.command.undo:
                self._undoable[self._path(issued.name)] = issued.command

    def _start_step(self, name: str) -> None:
        command = self.instance.open[name].command
        if command.undo and self._is_main and not self._defers_cancel:
            self._defers_cancel = True
            self._journal.apply(DeferCancel())
        branch = self._running[name] = self._run.spawn(self._run_step(name, command))
        branch.on_end(self._on_step_end)

    async def _run_step(self, name: str, command: Command) -> None:
        try:
            value = await self._operations.carry_out(self._path(name), command)
            report = WorkflowInput(kind="done", name=name, value=value)
        except (Failure, Refusal) as failure:
            if isinstance(failure, LimitExceeded) and failure.limit != "max_turns":
                self._report_limit(failure)
                return
            error = {"code": failure.code, "message": failure.message}
            report = WorkflowInput(kind="failed", name=name, value=error)
        (self._timers if isinstance(command, Sleep) else self._reports).append(report)
        self._wake_up()

    def _cancel_step(self, name: str) -> None:
        branch = self._running.pop(name)
        if branch.cancel():
            self._stopping.add(branch)

    async def _stop_steps(self) -> None:
        for name in list(self._running):
            self._cancel_step(name)
        await wait_for_cleanup(self._stopping)

    def _on_step_end(self, branch: Branch[None]) -> None:
        self._stopping.discard(branch)
        if branch.error:
            self._run.stop(branch.error)

    def _report_limit(self, exceeded: LimitExceeded) -> None:
        error = {"code": exceeded.code, "message": exceeded.message}
        self._reports.appendleft(WorkflowInput(kind="stop", value=error))
        self._wake_up()

    def _notice_question(self, entry: str, value: object) -> None:
        """Tell the code when a step of a map's item begins to wait for a person."""
        if not (entry.endswith("/asked") and entry.startswith(f"{self._prefix}/@item/")):
            return
        name = find_enclosing(entry.removeprefix(f"{self._prefix}/"), self.instance.open)
        is_for_a_program = InboxItem.model_validate(value).kind == "call"
        if name and self.instance.open[name].working_in and not is_for_a_program:
            self._reports.append(WorkflowInput(kind="asking", name=name))
            self._wake_up()

    def _wake_up(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    def _describe_waits(self) -> list[Wait]:
        """List the signals that the code waits for. Each step shows its own waits."""
        return [
            Wait(kind="signal", step=self._prefix, signal=name, until=clock.from_timestamp(until))
            if until
            else Wait(kind="signal", step=self._prefix, signal=name)
            for name, until in dict.fromkeys(self.instance.listeners.values())
        ]

    # Ending

    async def _finish(self) -> Json:
        if self._stop:
            failure = (Cancelled if self._stop["code"] == Cancelled.code else Failure)(**self._stop)
        elif (error := self.instance.error) is None:
            assert self.instance.task
            return self.instance.task.result()
        elif isinstance(error, ContinueAsNew):
            raise ContinueAsNew(error.input)
        else:
            failure = Failure(_describe_error(error), code="workflow_failed")
            if _find_failed_step(error) is None:
                log.warning("The workflow's own code raised", exc_info=error)
        if not_undone := await undo_writes(self._operations, self._undoable):
            listed = "; ".join(not_undone[:10])
            message = f"{failure.message} {len(not_undone)} of its writes were not undone: {listed}"
            raise Failure(message, code="undo_failed")
        raise failure


async def _enter(
    context: ExecutionContext, main: Main, instance: WorkflowInstance, input: Json
) -> Json:
    ctx = WorkflowContext(
        instance, context.run.journal.execution_id, context.tenant, context.identity
    )
    current_context.set(ctx)
    return await main(ctx, input)


async def _call_outside_task(function: Callable[[], T]) -> T:
    """Call the function from the event loop itself, since asyncio lets only one task be current."""
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()

    def call() -> None:
        if not result.cancelled():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    loop.call_soon(call)
    return await result


def _unwrap(error: BaseException) -> BaseException:
    """Return the first error of a TaskGroup's group, or the error itself."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _find_failed_step(error: BaseException | None) -> str | None:
    """Return the step whose failure the error is, or was raised over."""
    while error:
        error = _unwrap(error)
        if isinstance(error, StepFailed) and error.step:
            return error.step
        error = error.__cause__ or error.__context__
    return None


def _describe_error(error: BaseException) -> str:
    error = _unwrap(error)
    if isinstance(error, StepFailed) and error.step:
        return f"{error.step} failed ({error.code}): {error.message}"
    return f"The workflow raised {type(error).__name__}: {error}"[:2000]
