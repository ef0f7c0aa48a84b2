"""The scheduler: a snapshot and one input give the next snapshot, and what to start and stop.

It is pure, so replaying the journaled inputs over any earlier snapshot gives the same one again.
This module has the life of branches and steps. `kinds.py` says what each kind of step does,
`fans.py` runs a step's branches, `realms.py` opens and closes flows, `signals.py` carries changes
to triggers, and `guesses.py` keeps the work on provisional fields apart. `waiting.py` frees the
places of items that wait, and `writes.py` keeps what an `on_error` may have to undo.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from perdure.runtime.core import codec, expressions
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Failure, LimitExceeded
from perdure.runtime.core.events import (
    Event,
    FlowSealed,
    StepCancelled,
    StepFailure,
    StepFinished,
    StepStarted,
)
from perdure.runtime.core.records import Error
from perdure.runtime.flows import fans, guesses, kinds, realms, signals, templates, waiting, writes
from perdure.runtime.flows import snapshot as inputs
from perdure.runtime.flows.definition import Step
from perdure.runtime.flows.limits import (
    MAX_BRANCHES,
    MAX_NAME_LENGTH,
    MAX_PUBLISHED_BYTES,
    MAX_SHOWN_OUTPUT_BYTES,
)
from perdure.runtime.flows.program import MAIN, Program
from perdure.runtime.flows.snapshot import Branch, Change, Effect, Fault, Input, Snapshot, Try
from perdure.runtime.flows.state import State
from perdure.runtime.models.budget import Limits

SLICE, SLICE_BYTES = 100, 16 << 20
"""One input runs steps up to either. Replay depends on them, so they are a stored format."""


@dataclass
class Output:
    events: list[Event] = field(default_factory=list)
    started: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    """Effects, by name. One may be in both."""
    size: int = 0
    """The bytes that expressions gave."""


class Abandoned(Exception):
    """Nobody waits for the input that is being applied in a thread any more."""


class Machine:
    def __init__(
        self, program: Program, limits: Limits, input: Json, can_write: bool, now: Snapshot
    ) -> None:
        self.program, self.limits, self.can_write, self.now = program, limits, can_write, now
        self._input, self.output = input, Output()
        self.states = {name: State(realm.state) for name, realm in now.realms.items()}
        self.private_states: dict[str, State] = {}
        self.to_review: dict[str, None] = {}
        """Items that may have come to wait. It is empty between inputs."""
        self.is_abandoned = False
        fans.restore_plans(self)

    def apply(self, input: Input) -> Output:
        self.output = Output()
        self.now.version += 1
        if isinstance(input, inputs.Called):  # it runs no step, so it always takes just a moment
            writes.note(self.now, input.step, input.write)
            return self.output
        try:
            self._take(input)
            fans.refill(self)
            for _ in range(SLICE):
                if not self.is_busy or self.output.size > SLICE_BYTES:
                    break
                self._advance()
                fans.refill(self)
        except LimitExceeded as error:
            realms.close(self, Fault(error.code, error.message))
        return self.output

    @property
    def is_busy(self) -> bool:
        """It can go on with no news from outside."""
        now = self.now
        return now.lifecycle != "closed" and bool(now.ready or signals.hopeless_listener(self))

    @property
    def may_close(self) -> bool:
        return realms.is_over(self, MAIN)

    def _take(self, input: Input) -> None:
        match input:
            case inputs.Start(lists_writes):
                self.now.lists_writes = lists_writes
                realms.open(self, MAIN, inputs.Realm(MAIN, self._input, {}))
            case inputs.Done():
                self._on_done(input)
            case inputs.Wrote(effect):
                self.now.effects[effect].wrote = True
            case inputs.Asking(effect, is_asking):
                self.now.effects[effect].is_asking = is_asking
                branch = self.now.branches[self.now.effects[effect].branch]
                (waiting.review_later if is_asking else waiting.take_places)(self, branch)
            case inputs.FieldSeen(effect, segments, value):
                guesses.see(self, effect, segments, value)
            case inputs.Withdrawn(effect):
                guesses.withdraw(self, effect)
            case inputs.Signalled(name, value):
                signals.send(self, inputs.Signal(name, value))
            case inputs.Seal():
                self.now.lifecycle = "sealed"
                self.output.events.append(FlowSealed())
                for name in list(self.now.realms):
                    realms.settle(self, name)
            case inputs.Close():
                realms.close(self, None)

    def _advance(self) -> None:
        if not self.now.ready:
            message = "The flow was closed before the signal came."
            hopeless = self.now.branches[signals.hopeless_listener(self) or ""]
            self.fail(hopeless, Fault("closed", message, is_final=True))
        elif branch := self.now.branches.get(self.now.ready.popleft()):
            if branch.at >= len(self.program.blocks[branch.block]):
                self.end_branch(branch)
            elif not (guesses.holds_back(self, branch) or waiting.holds_back(self, branch)):
                self._begin(branch, Try())

    # Steps

    def step(self, branch: Branch) -> Step:
        return self.program.blocks[branch.block][branch.at]

    def step_name(self, branch: Branch) -> str:
        """What its events carry, whichever try it is."""
        if branch.is_task:
            return branch.name
        return f"{branch.name}/{self.step(branch).id or branch.at + 1}"

    def try_name(self, branch: Branch) -> str:
        """What its journal entries and its branches are named under."""
        number = branch.current.number if branch.current else 1
        return self.step_name(branch) + (f"/@retry/{number}" if number > 1 else "")

    def _begin(self, branch: Branch, current: Try) -> None:
        self.now.steps += 1
        if self.now.steps > self.limits.max_steps:
            raise LimitExceeded("max_steps", self.limits.max_steps)
        step, branch.current = self.step(branch), current
        writes.start_keeping(self, branch)
        waiting.review_later(self, branch)
        if step.kind not in kinds.INSTANT:
            self.tell(branch, StepStarted, attempt=current.number)
            if step.timeout:
                self.ask(branch, "timeout", step.timeout)
        with self.failing(branch):
            kinds.begin(self, branch, step)

    def finish(self, branch: Branch, value: Json, *, goes_on: bool = True) -> None:
        step = self.step(branch)
        self._stop_work(branch)
        writes.stop_keeping(self, branch)
        self.tell(branch, StepFinished, value=self._shown(value) if step.id else None)
        if step.id:
            self._keep_output(branch, step.id, value)
        branch.value, branch.current = value, None
        if not goes_on:
            self.end_branch(branch, was_cut_short=True)
            return
        branch.at = len(self.program.blocks[branch.block]) if branch.is_task else branch.at + 1
        self.now.ready.appendleft(branch.name)

    def fail(self, branch: Branch, fault: Fault) -> None:
        step, current = self.step(branch), branch.current
        assert current
        fault = replace(fault, step=fault.step or self.step_name(branch))
        self._stop_work(branch)
        if guesses.holds_failure(self, branch, fault):
            return
        is_handling = current.phase == "on_error"
        policy = step.retry if not (is_handling or fault.is_final or current.wrote) else None
        will_retry = policy is not None and current.number < policy.max_attempts
        error = Error(code=fault.code, message=fault.message)
        self.tell(branch, StepFailure, error=error, will_retry=will_retry)
        if policy and will_retry:
            current.phase = "backoff"
            self.ask(branch, "backoff", policy.pause(current.number))
        elif step.on_error is None or is_handling:
            self._fail_branch(branch, fault)
        elif step.on_error == "skip":
            self.finish(branch, {"status": "skipped", "reason": fault.message})
        else:
            current.phase = "on_error"
            cause = {**vars(error), "step": fault.step}
            if self.step_name(branch) in self.now.writes:
                self.ask(branch, "settle", cause)  # writes that were under way may yet end
            else:
                fans.open(self, branch, [cause])

    @contextmanager
    def failing(self, branch: Branch) -> Iterator[None]:
        """Within it, a Failure fails the branch's step. A limit ends the whole flow."""
        try:
            yield
        except LimitExceeded:
            raise
        except Failure as failure:
            self.fail(branch, Fault(failure.code, failure.message, is_final=True))

    def tell(self, branch: Branch, event: type[Event], **fields: object) -> None:
        where = {"kind": self.step(branch).kind, "place": f"{branch.block}[{branch.at}]"}
        self.output.events.append(event(step=self.step_name(branch), **where, **fields))

    def count_published(self, value: Json) -> None:
        self.now.published_bytes += len(codec.encode(value))
        if self.now.published_bytes > MAX_PUBLISHED_BYTES:
            raise LimitExceeded("max_published_bytes", MAX_PUBLISHED_BYTES)

    def _shown(self, output: Json) -> Json:
        if self.now.shown_output_bytes <= MAX_SHOWN_OUTPUT_BYTES:
            self.now.shown_output_bytes += len(codec.encode(output))
        return output if self.now.shown_output_bytes <= MAX_SHOWN_OUTPUT_BYTES else None

    def _keep_output(self, branch: Branch, id: str, value: Json) -> None:
        owned = next(b.outputs for b in self.lineage(branch) if b.outputs is not None)
        owned[id] = value
        if not branch.scope:
            signals.change(self, branch, Change("output", id, value))

    # Effects

    def ask(self, branch: Branch, kind: inputs.EffectKind, details: Json) -> None:
        assert branch.current
        is_aside = kind in ("backoff", "timeout", "expiry", "plan", "settle")
        name = self.try_name(branch) + (f"/@{kind}" if is_aside else "")
        self.now.effects[name] = Effect(kind, branch.name, details)
        branch.current.effects.append(name)
        self.output.started.append(name)

    def _on_done(self, done: inputs.Done) -> None:
        effect = self.now.effects.pop(done.effect)
        branch = self.now.branches[effect.branch]
        assert branch.current
        branch.current.effects.remove(done.effect)
        if done.wrote:
            self.mark_written(branch)
        if done.fault:
            guesses.withdraw(self, done.effect)
            self.fail(branch, done.fault)
        elif effect.kind == "backoff":
            waiting.take_places(self, branch)
            self._begin(branch, Try(branch.current.number + 1))
        elif effect.kind == "settle":
            error = effect.details | {"writes": writes.stop_keeping(self, branch)}
            fans.open(self, branch, [error])
        else:
            with self.failing(branch):
                kinds.resume(self, branch, effect, done)

    def mark_written(self, branch: Branch, *, across_flows: bool = True) -> None:
        """What only sets off triggers stays within its flow, which a retry would open anew."""
        for each in self.lineage(branch, across_flows=across_flows):
            if each.current:
                each.current.wrote = True

    def _stop_work(self, branch: Branch) -> None:
        """All that its current step has under way."""
        if (current := branch.current) is None:
            return
        for name in current.effects:
            if self.now.effects.pop(name).wrote:
                self.mark_written(branch)
            self.output.stopped.append(name)
            guesses.withdraw(self, name)
        for name in current.fan.running if current.fan else ():
            self.cancel(name)
        if current.subflow:
            realms.drop(self, current.subflow)
        signals.stop_listening(self, branch)
        current.effects, current.fan, current.subflow = [], None, None

    # Branches

    def spawn(self, branch: Branch) -> None:
        if len(self.now.branches) >= MAX_BRANCHES:
            raise LimitExceeded("max_branches", MAX_BRANCHES)
        if len(branch.name) > MAX_NAME_LENGTH:
            raise LimitExceeded("max_name_length", MAX_NAME_LENGTH)
        self.now.branches[branch.name] = branch
        self.now.ready.append(branch.name)

    def end_branch(self, branch: Branch, *, was_cut_short: bool = False) -> None:
        waiting.review_later(self, branch)
        del self.now.branches[branch.name]
        if branch.parent is None:
            realms.firing_ended(self, branch, None)
        else:
            fans.child_ended(self, self.now.branches[branch.parent], branch, was_cut_short)

    def _fail_branch(self, branch: Branch, fault: Fault) -> None:
        writes.stop_keeping(self, branch)
        del self.now.branches[branch.name]
        if branch.parent is None:
            realms.firing_ended(self, branch, fault)
        else:
            self.fail(self.now.branches[branch.parent], fault)

    def cancel(self, name: str) -> None:
        if branch := self.now.branches.get(name):
            self._stop_work(branch)
            if branch.current:
                writes.stop_keeping(self, branch)
                self.tell(branch, StepCancelled)
            del self.now.branches[name]

    def lineage(self, branch: Branch, *, across_flows: bool = False) -> Iterator[Branch]:
        """The branch, and each that it is a part of."""
        name: str | None = branch.name
        while name and (each := self.now.branches.get(name)):
            yield each
            name = each.parent or (self.now.realms[each.realm].parent if across_flows else None)

    # Expressions

    def render(self, branch: Branch, template: Json, **more: Json) -> Json:
        value, size = templates.render(template, lambda text: self.evaluate(branch, text, **more))
        self.output.size += size
        return value

    def evaluate(self, branch: Branch, text: str, **more: Json) -> Json:
        if self.is_abandoned:
            raise Abandoned
        realm, used = self.now.realms[branch.realm], expressions.names_in(text)
        names = {"input": realm.input, "value": branch.value}
        lineage = list(self.lineage(branch))[::-1]
        for each in lineage:
            names |= each.names
        if "steps" in used:
            names["steps"] = dict(realm.outputs)
            for each in lineage:
                names["steps"] |= each.outputs or {}
        state = guesses.state_of(self, branch) if "state" in used else None
        if state:
            names["state"] = state.peek()
        names |= more
        value = expressions.evaluate(text, {name: names[name] for name in used & names.keys()})
        if state and isinstance(value, dict | list):
            state.shared()
        return value
