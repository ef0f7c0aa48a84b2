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
from collections.abc import Mapping, Sequence
from functools import partial

from perdure.runtime.agent.loop import Context
from perdure.runtime.core import codec
from perdure.runtime.core.errors import OutputInvalid
from perdure.runtime.core.events import StepFinished
from perdure.runtime.core.records import Error, Outcome, Wait
from perdure.runtime.durable.journal import SaveSnapshot, StoreEffect
from perdure.runtime.flows import guesses
from perdure.runtime.flows import snapshot as inputs
from perdure.runtime.flows.effects import Errand
from perdure.runtime.flows.handlers import Handler
from perdure.runtime.flows.machine import Output
from perdure.runtime.flows.offloading import Offloader
from perdure.runtime.flows.pinned import Pinned
from perdure.runtime.flows.progress import Progress
from perdure.runtime.flows.snapshot import Input, read_input
from perdure.runtime.flows.watched import WatchedJournal
from perdure.runtime.output.contract import Contract

TOPIC = "flow"
"""Of the mail that carries signals and the seal, in the order in which they were accepted."""
MIN_TAIL_BYTES, STEP_BYTES = 32 << 10, 200
"""A step costs about as much to replay as so many bytes of snapshot cost to load."""


def input_name(version: int) -> str:
    return f"log/{version:010}"


class Driver:
    def __init__(self, context: Context, pinned: Pinned, handlers: Mapping[str, Handler]) -> None:
        self._context, self._pinned, self._handlers = context, pinned, handlers
        self._run, self._journal = context.run, context.run.journal
        self._errands: dict[str, tuple[Errand, asyncio.Task[None]]] = {}
        self._leaving: dict[asyncio.Task[None], str] = {}
        """Errands that were stopped and have not ended yet, with their effects."""
        self._offloader, program = Offloader(), pinned.program
        self._watched = WatchedJournal(
            self._journal,
            self._wake_up,
            calls=bool(program.reading_writes),
            questions=program.has_max_waiting,
        )
        self._provisional: set[str] = set()
        self._news: deque[Input] = deque()
        self._alarms: deque[Input] = deque()
        """Time-outs, which lose to whatever else has happened by the time they are seen."""
        self._hides_values = any(action.pinned.redact for action in context.actions.values())
        """A redacted value can become any step's."""
        self._wake: asyncio.Future[None] | None = None

    async def run(self) -> Outcome:
        self._run.journal = self._watched
        self._run.at_end(self._let_go)
        await self._resume()
        machine = self._machine
        while machine.now.lifecycle != "closed":
            self._note_calls()
            if asking := self._progress.take_question():
                await self._apply(asking)
            elif self._news:
                await self._apply(self._news.popleft())
            elif mail := self._take_mail():
                await self._apply(*mail)
            elif self._alarms:
                await self._apply(self._alarms.popleft())
            elif machine.is_busy:
                await self._run.may_start()
                await self._journal.commit()
                await self._apply(inputs.Tick())
            elif not machine.may_close:
                self._wake = self._run.expect(TOPIC)
                await self._run.park(self._wake, self._waits)
            elif machine.now.lifecycle == "sealed" or await self._run.seal(TOPIC):
                await self._apply(inputs.Close())
        self._save()
        if self._leaving:  # a write that was under way may still report
            await asyncio.wait(self._leaving)
        return await self._outcome()

    def _let_go(self) -> None:
        """Drop what refers back to this, or it would outlive the run."""
        self._errands.clear()
        self._run.journal = self._journal
        self._watched.close()

    async def _resume(self) -> None:
        snapshot, tail = await self._journal.load_snapshot()
        machine = await self._offloader.run(partial(self._pinned.machine, snapshot, tail))
        self._machine = machine
        self._progress = Progress(self._watched, machine, self._context.actions)
        self._saved_version = machine.now.version - len(tail)
        self._saved_bytes, self._tail_bytes = len(snapshot or ""), sum(map(len, tail))
        self._run.before_suspending = self._save
        if not machine.now.version:
            await self._apply(inputs.Start(lists_writes=True))
        elif machine.now.effects and machine.now.lifecycle != "closed":
            await self._journal.load(list(machine.now.effects))
            for name in machine.now.effects:
                self._start(name)
            # Each must be back at its wait before it can be cancelled, or it would not clean up.
            await self._run.catch_up()

    def _take_mail(self) -> tuple[Input, list[StoreEffect]] | None:
        """Give the next signal or seal, and the effects that take it out of the mailbox."""
        with self._watched.deferring() as taking:
            mail = self._run.take(TOPIC)
        return (read_input(mail.body), taking) if mail else None

    async def _apply(self, input: Input, taking: Sequence[StoreEffect] = ()) -> None:
        machine = self._machine
        if (effect := getattr(input, "effect", None)) and effect not in machine.now.effects:
            return  # it was stopped while this was on its way
        if isinstance(input, inputs.Withdrawn) and effect not in machine.now.guesses:
            return
        if isinstance(input, inputs.Done):
            del self._errands[input.effect]
        steps, encoded = machine.now.steps, codec.encode(input)
        try:
            output = await self._offloader.run(partial(machine.apply, input))
        except asyncio.CancelledError:
            machine.is_abandoned = True
            raise
        self._journal.record(input_name(machine.now.version), input)
        for each in taking:
            self._journal.apply(each)
        self._tail_bytes += len(encoded) + output.size + (machine.now.steps - steps) * STEP_BYTES
        self._carry_out(input, output)

    def _note_calls(self) -> None:
        for called in self._progress.take_calls():
            self._machine.apply(called)
            self._journal.record(input_name(self._machine.now.version), called)
            self._tail_bytes += len(codec.encode(called))

    def _carry_out(self, input: Input, output: Output) -> None:
        machine = self._machine
        for name in output.stopped:
            self._stop(name)
        for event in output.events:
            if self._hides_values and isinstance(event, StepFinished):
                event.value = None
            self._journal.emit(event)
        if machine.now.lifecycle == "closed":
            return
        self._note_calls()  # in this commit, since no later worker resumes what was just stopped
        if isinstance(input, inputs.Done) and self._provisional:
            self._release()
        for name in output.started:
            if name in machine.now.effects:
                self._start(name)
        if self._tail_bytes > max(MIN_TAIL_BYTES, self._saved_bytes):
            self._save()

    def _save(self) -> None:
        now = self._machine.now
        if now.version > self._saved_version:
            encoded = now.encode()
            self._journal.apply(SaveSnapshot(now.version, encoded))
            self._saved_version, self._saved_bytes, self._tail_bytes = now.version, len(encoded), 0

    def _start(self, name: str) -> None:
        errand = Errand(
            name, self._machine, self._pinned, self._context, self._handlers, self._report
        )
        task = self._run.spawn(
            self._settle(name, errand) if errand.effect.kind == "settle" else errand.run()
        )
        task.add_done_callback(self._on_end)
        self._errands[name] = errand, task
        if errand.is_provisional:
            self._provisional.add(name)

    async def _settle(self, name: str, errand: Errand) -> None:
        """Run the errand once all that was stopped within its step has ended."""
        within = name.removesuffix("@settle")
        if tasks := [task for task, of in self._leaving.items() if f"{of}/".startswith(within)]:
            await asyncio.wait(tasks)
        await errand.run()

    def _stop(self, name: str) -> None:
        if name in self._errands:
            errand, task = self._errands.pop(name)
            errand.hush("cancelled")
            if task.cancel():
                self._leaving[task] = name

    def _release(self) -> None:
        now = self._machine.now
        self._provisional &= self._errands.keys()
        for name in list(self._provisional):
            if not guesses.of(self._machine, now.branches[now.effects[name].branch]):
                self._errands[name][0].accept()
                self._provisional.remove(name)

    def _on_end(self, task: asyncio.Task[None]) -> None:
        self._leaving.pop(task, None)
        if not task.cancelled() and (error := task.exception()):
            self._run.stop(error)

    def _report(self, input: Input) -> None:
        is_alarm = isinstance(input, inputs.Done) and input.effect.endswith(
            ("/@timeout", "/@expiry")
        )
        (self._alarms if is_alarm else self._news).append(input)
        self._wake_up()

    def _wake_up(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    def _waits(self) -> list[Wait]:
        """What no errand waits for."""
        machine, now = self._machine, self._machine.now
        waits = [
            Wait(kind="signal", step=machine.step_name(now.branches[name]), signal=signal)
            for signal, names in now.listeners.items()
            for name in names
            if f"{machine.try_name(now.branches[name])}/@expiry" not in now.effects
        ]
        flows = [machine.program.wirings[realm.place].flow for realm in now.realms.values()]
        if now.lifecycle == "open" and any(flow.close == "manual" for flow in flows):
            waits.append(Wait(kind="close", step=None))
        return waits

    async def _outcome(self) -> Outcome:
        now, output = self._machine.now, self._pinned.request.output
        if fault := now.fault:
            if fault.code == "limit_exceeded":
                return Outcome(error=Error(code=fault.code, message=fault.message))
            cause = "" if fault.code == "step_failed" else f" ({fault.code})"
            message = f"{fault.step} failed{cause}: {fault.message}"
            return Outcome(error=Error(code="step_failed", message=message))
        if not (output and output.is_data):
            return Outcome(text=now.text, data=now.result, data_is_private=True)
        verdict = await Contract(output, self._context.installation.validators).judge_value(
            now.result
        )
        if verdict.violations:
            raise OutputInvalid(f"The result was rejected: {'; '.join(verdict.violations)}")
        return Outcome(text=now.text, data=verdict.reading.data)
