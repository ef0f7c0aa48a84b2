"""Running the machine durably: every input is journaled with the events that it gave.

    log/N           the Nth input
    NAME, NAME/...  the entries of the effect of that name

A snapshot is stored once the inputs since the last would cost as much to replay as it does to
load, and whenever the execution lets go of its worker. So resuming never reads the whole history,
and a flow cannot grow far past the limit on a snapshot's size before it is measured.

An input is applied in a thread, since its expressions may take long. Nothing of it is journaled
until it is done, and meanwhile nothing else reads the machine.
"""

import asyncio
from collections import deque
from functools import partial

from perdure.core import codec
from perdure.core.events import Event, FlowPublished, StepFinished
from perdure.core.records import Error, Outcome, Wait
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.branches import Branch, wait_for_cleanup
from perdure.runtime.durable.journal import SIGNALS_TOPIC, SaveSnapshot, input_name, is_under
from perdure.runtime.flows import snapshot as inputs
from perdure.runtime.flows.effects import EffectRunner
from perdure.runtime.flows.machine.machine import MachineOutput
from perdure.runtime.flows.machine.reducer import apply_input, has_ready_steps, may_close
from perdure.runtime.flows.offloading import Offloader
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.flows.progress import StepObserver
from perdure.runtime.flows.snapshot import Input, read_input
from perdure.runtime.guards import select_publishable
from perdure.runtime.output.contract import check_result

MIN_TAIL_BYTES = 32 << 10
STEP_BYTES = 200
"""A step costs about as much to replay as so many bytes of snapshot cost to load."""


class FlowDriver:
    """The loop that feeds one flow's machine, and runs the effects that it asks for."""

    def __init__(self, context: ExecutionContext, pinned: PinnedFlow) -> None:
        self._context = context
        self._pinned = pinned
        self._run = context.run
        self._journal = context.run.journal
        self._offloader = Offloader()
        self._running: dict[str, tuple[EffectRunner, Branch[None]]] = {}
        self._stopping: dict[Branch[None], str] = {}
        """The effects that were stopped and have not ended yet."""
        self._speculative: set[str] = set()
        self._reports: deque[Input] = deque()
        self._timeouts: deque[Input] = deque()
        """They lose to whatever else has happened by the time they are seen."""
        self._hides_values = any(action.pinned.redact for action in context.actions.values())
        """A redacted value can become any step's."""
        self._wake: asyncio.Future[None] | None = None

    async def run(self) -> Outcome:
        """Feed the machine its inputs until the flow closes."""
        self._run.at_end(self._release_references)
        await self._resume()
        machine = self._machine
        while machine.snapshot.lifecycle != "closed":
            self._note_calls()
            if question := self._progress.take_question():
                await self._apply(question)
            elif self._reports:
                await self._apply(self._reports.popleft())
            elif message := self._run.peek(SIGNALS_TOPIC):
                await self._apply(read_input(message.body))
                self._run.take(SIGNALS_TOPIC)  # in the same commit as the input
            elif self._timeouts:
                await self._apply(self._timeouts.popleft())
            elif has_ready_steps(machine):
                await self._run.pause_if_draining()
                await self._journal.commit()
                await self._apply(inputs.Tick())
            elif not may_close(machine):
                self._wake = self._run.expect(SIGNALS_TOPIC)
                await self._run.park(self._wake, self._describe_waits)
            elif machine.snapshot.lifecycle == "sealed" or await self._run.seal(SIGNALS_TOPIC):
                await self._apply(inputs.Close())
        self._save_snapshot()
        await wait_for_cleanup(self._stopping)  # a write that was under way may still report
        return await self._build_outcome()

    def _release_references(self) -> None:
        """Drop what refers back to this, or it would outlive the run."""
        self._running.clear()
        self._journal.observers.clear()
        vars(self).pop("_progress", None)

    async def _resume(self) -> None:
        stored, tail = await self._journal.load_snapshot()
        machine = await self._offloader.run(partial(self._pinned.load_machine, stored, tail))
        snapshot = machine.snapshot
        self._machine = machine
        self._progress = StepObserver(machine, self._context.actions, self._wake_up)
        self._journal.observers.append(self._progress.observe)
        self._saved_version = snapshot.version - len(tail)
        self._saved_bytes = len(stored or "")
        self._tail_bytes = sum(map(len, tail))
        self._run.before_suspending = self._save_snapshot
        if not snapshot.version:
            await self._apply(inputs.Start(lists_writes=True))
        elif snapshot.effects and snapshot.lifecycle != "closed":
            await self._journal.load(list(snapshot.effects))
            for name in snapshot.effects:
                self._start_effect(name)
            # Each must be back at its wait before it can be cancelled, or it would not clean up.
            await self._run.wait_for_replay()

    async def _apply(self, input: Input) -> None:
        machine = self._machine
        snapshot = machine.snapshot
        effect = getattr(input, "effect", None)
        if effect and effect not in snapshot.effects:
            return  # it was stopped while this was on its way
        if isinstance(input, inputs.Withdrawn) and effect not in snapshot.guesses:
            return
        if isinstance(input, inputs.Done):
            del self._running[input.effect]
        steps_before = snapshot.steps
        input_bytes = len(codec.encode(input))
        try:
            output = await self._offloader.run(partial(apply_input, machine, input))
            if self._context.guards:
                output.events = await self._guard_published(output.events)
        except asyncio.CancelledError:
            machine.is_abandoned = True
            raise
        self._journal.record(input_name(snapshot.version), input)
        self._tail_bytes += input_bytes + output.size + (snapshot.steps - steps_before) * STEP_BYTES
        self._carry_out(input, output)

    async def _guard_published(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, FlowPublished):
                values = await select_publishable(
                    self._context.guards, event.step or "", event.value
                )
                passed += [FlowPublished(step=event.step, value=value) for value in values]
            else:
                passed.append(event)
        return passed

    def _note_calls(self) -> None:
        for called in self._progress.take_calls():
            apply_input(self._machine, called)
            self._journal.record(input_name(self._machine.snapshot.version), called)
            self._tail_bytes += len(codec.encode(called))

    def _carry_out(self, input: Input, output: MachineOutput) -> None:
        snapshot = self._machine.snapshot
        for name in output.stopped:
            self._stop_effect(name)
        for event in output.events:
            if self._hides_values and isinstance(event, StepFinished):
                event.value = None
            self._journal.emit(event)
        if snapshot.lifecycle == "closed":
            return
        self._note_calls()  # in this commit, since no later worker resumes what was just stopped
        if isinstance(input, inputs.Done) and self._speculative:
            self._release_accepted()
        for name in output.started:
            if name in snapshot.effects:
                self._journal.begin(name)
                self._start_effect(name)
        if self._tail_bytes > max(MIN_TAIL_BYTES, self._saved_bytes):
            self._save_snapshot()

    def _save_snapshot(self) -> None:
        snapshot = self._machine.snapshot
        if snapshot.version > self._saved_version:
            encoded = snapshot.encode()
            self._journal.apply(SaveSnapshot(snapshot.version, encoded))
            self._saved_version = snapshot.version
            self._saved_bytes = len(encoded)
            self._tail_bytes = 0

    def _start_effect(self, name: str) -> None:
        runner = EffectRunner(name, self._machine, self._pinned, self._context, self._report)
        is_settling = runner.effect.kind == "settle"
        branch = self._run.spawn(self._settle(name, runner) if is_settling else runner.run())
        branch.on_end(self._on_effect_end)
        self._running[name] = runner, branch
        if runner.is_speculative:
            self._speculative.add(name)

    async def _settle(self, name: str, runner: EffectRunner) -> None:
        """Run the effect once all that was stopped within its step has ended."""
        step = name.removesuffix("/@settle")
        within = [branch for branch, effect in self._stopping.items() if is_under(effect, step)]
        await wait_for_cleanup(within)
        await runner.run()

    def _stop_effect(self, name: str) -> None:
        if name in self._running:
            runner, branch = self._running.pop(name)
            runner.retract_output("cancelled")
            if branch.cancel():
                self._stopping[branch] = name

    def _release_accepted(self) -> None:
        """Let the effects go on whose speculation has been accepted."""
        snapshot = self._machine.snapshot
        self._speculative &= self._running.keys()
        for name in list(self._speculative):
            if not self._machine.find_speculation(snapshot.branches[snapshot.effects[name].branch]):
                runner, _ = self._running[name]
                runner.accept()
                self._speculative.remove(name)

    def _on_effect_end(self, branch: Branch[None]) -> None:
        self._stopping.pop(branch, None)
        if branch.error:
            self._run.stop(branch.error)

    def _report(self, input: Input) -> None:
        if isinstance(input, inputs.Done) and input.effect.endswith(("/@timeout", "/@expiry")):
            self._timeouts.append(input)
        else:
            self._reports.append(input)
        self._wake_up()

    def _wake_up(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    def _describe_waits(self) -> list[Wait]:
        """List what the flow waits for, apart from what its effects wait for."""
        machine = self._machine
        snapshot = machine.snapshot
        waits = [
            Wait(kind="signal", step=machine.step_name(snapshot.branches[name]), signal=signal)
            for signal, names in snapshot.listeners.items()
            for name in names
            if f"{machine.try_name(snapshot.branches[name])}/@expiry" not in snapshot.effects
        ]
        is_manual = any(
            machine.trigger_table(name).flow.close == "manual" for name in snapshot.realms
        )
        if snapshot.lifecycle == "open" and is_manual:
            waits.append(Wait(kind="close", step=None))
        return waits

    async def _build_outcome(self) -> Outcome:
        snapshot = self._machine.snapshot
        output = self._pinned.request.output
        if fault := snapshot.fault:
            if fault.code == "limit_exceeded":
                return Outcome(error=Error(code=fault.code, message=fault.message))
            cause = "" if fault.code == "step_failed" else f" ({fault.code})"
            message = f"{fault.step} failed{cause}: {fault.message}"
            return Outcome(error=Error(code="step_failed", message=message))
        validators = self._context.catalog.validators
        return await check_result(output, validators, snapshot.text, snapshot.result)
