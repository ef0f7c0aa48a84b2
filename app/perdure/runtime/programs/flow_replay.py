"""Replaying a flow. Its branches end in no fixed order, so it is led through its inputs."""

from itertools import zip_longest

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import FlowPublished, StepEvent
from perdure.core.records import ActionRecord
from perdure.core.redaction import redact
from perdure.runtime.context import ExecutionContext
from perdure.runtime.flows.definition import ActionStep, CallStep
from perdure.runtime.flows.effects import EffectRunner
from perdure.runtime.flows.machine.reducer import apply_input
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.flows.snapshot import Done, Input
from perdure.runtime.recording.replayer import REPRODUCIBLE_FAILURES, Replayer

_PAUSES = ("sleep", "backoff", "timeout", "expiry", "settle")


class FlowReplay:
    """One replay of a flow's recorded inputs."""

    def __init__(self, replayer: Replayer, pinned: PinnedFlow) -> None:
        self._replayer = replayer
        self._recording = replayer.recording
        self._pinned = pinned
        self._machine = replayer.recording.load_machine()

    async def follow_inputs(self) -> bool:
        """Apply and check each input. Tell whether the flow closed, with all of them used."""
        replayer = self._replayer
        snapshot = self._machine.snapshot
        events: list[Json] = []
        for _, input in self._recording.inputs():
            effect = getattr(input, "effect", None)
            if effect and effect not in snapshot.effects:
                replayer.compare(effect, "unused", "ran", "would not run")
                break
            if isinstance(input, Done) and snapshot.effects[input.effect].kind not in _PAUSES:
                self._check_call(input.effect)
                await self._check_effect(input)
            for event in apply_input(self._machine, input).events:
                if isinstance(event, StepEvent | FlowPublished):
                    events.append(codec.loads(codec.encode(event)))
        self._check_events(events)
        is_closed = snapshot.lifecycle == "closed"
        if replayer.is_complete and not is_closed:
            replayer.compare(next(iter(snapshot.effects), None), "new", "not run", "would run")
        return is_closed and not any(each.aspect == "unused" for each in replayer.differences)

    def _check_call(self, name: str) -> None:
        """Compare the action and the arguments that a step would call with those that it did."""
        snapshot = self._machine.snapshot
        effect = snapshot.effects[name]
        step = self._machine.step(snapshot.branches[effect.branch])
        call = self._recording.calls.get(name)
        if call and isinstance(step, ActionStep | CallStep):
            approval = self._replayer.journal.held.get(f"{name}/approval")
            requested = codec.loads(approval)["original_arguments"] if approval else call.arguments
            action = step.action if isinstance(step, ActionStep) else step.call
            recorded = _describe_call(call, call.action, requested)
            replayed = _describe_call(call, action, effect.details)
            self._replayer.compare(name, "call", recorded, replayed)

    async def _check_effect(self, done: Done) -> None:
        reports: list[Input] = []

        async def run(context: ExecutionContext) -> None:
            await context.run.journal.load([done.effect])
            runner = EffectRunner(done.effect, self._machine, self._pinned, context, reports.append)
            runner.accept()
            await runner.run()

        must_finish = done.fault is None or done.fault.code in REPRODUCIBLE_FAILURES
        await self._replayer.run(run, must_finish=must_finish)
        if reports and isinstance(reports[-1], Done):
            self._replayer.compare(done.effect, "result", _describe(done), _describe(reports[-1]))
            self._replayer.check_all_used(f"{done.effect}/turn/")

    def _check_events(self, replayed: list[Json]) -> None:
        """Report the first of the steps' events that differs."""
        guards = self._recording.plan.request.guards
        # What guards made of a published value is not journaled, so it cannot be compared.
        types = ("step.",) if guards and guards.output else ("step.", "flow.published")
        logged = [event for event in self._replayer.events if event["type"].startswith(types)]
        replayed = [event for event in replayed if event["type"].startswith(types)]
        if self._recording.plan.fork or self._recording.base:  # it did not log the steps it kept
            shared = min(len(logged), len(replayed))
            logged = logged[len(logged) - shared :]
            replayed = replayed[len(replayed) - shared :]
        for was, now in zip_longest(logged, replayed, fillvalue=dict[str, Json]()):
            names = ["type", "step"] if was.get("value") is None else ["type", "step", "value"]
            pair = (
                {name: event[name] for name in names if name in event} or None
                for event in (was, now)
            )
            if not self._replayer.compare((was or now)["step"], "step", *pair):
                return


def _describe(done: Done) -> Json:
    if done.fault:
        return {"error": done.fault.code}
    return {"value": done.value, "changes": done.changes}


def _describe_call(call: ActionRecord, action: str, arguments: Json) -> Json:
    redacted = redact(call.model_copy(update={"arguments": arguments}))
    return {"action": action, "arguments": redacted.arguments}
