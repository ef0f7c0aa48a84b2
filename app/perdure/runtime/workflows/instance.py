"""One running copy of a workflow's function, which takes inputs and gives commands."""

import asyncio
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StepFailed, StepTimedOut
from perdure.runtime.workflows.commands import AskPerson, Command, Sleep
from perdure.runtime.workflows.defaults import GeneratedDefaults
from perdure.runtime.workflows.history import Activation, Ending, WorkflowInput, WorkflowStart
from perdure.runtime.workflows.loop import WorkflowLoop
from perdure.runtime.workflows.window import MapItem, Window, current_items


class ContinueAsNew(BaseException):
    """Ends the function, which then starts again with this input and an empty history."""

    def __init__(self, input: Json) -> None:
        self.input = input


class CodeMismatch(Exception):
    """The code does not do what the journal says that it did."""

    def __init__(self, step: str | None, message: str) -> None:
        super().__init__(message)
        self.step = step


@dataclass(eq=False)
class OpenCommand:
    """A command whose result the code has not been given."""

    command: Command
    label: str
    """Its name, under the items that it is part of."""
    future: asyncio.Future[Json]
    working_in: tuple[MapItem, ...]
    """The items whose slots it keeps taken."""
    name: str = ""
    """Its label and its number, once it has started."""


@dataclass
class Reaction:
    """What the code did after one input."""

    issued: list[OpenCommand] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)
    published: list[Json] = field(default_factory=list)


class WorkflowInstance:
    def __init__(
        self, main: Callable[["WorkflowInstance", Json], Coroutine[Any, Any, Json]], is_main: bool
    ) -> None:
        self.is_main = is_main
        self.published_bytes = 0
        self.text: str | None = None
        """The latest answer of an agent that speaks for the execution."""
        self.loop = WorkflowLoop(self._start_timer)  # type: ignore[abstract]  # it has no I/O
        self.random = random.Random()
        self.open: dict[str, OpenCommand] = {}
        self.windows: list[Window] = []
        self.defaults = GeneratedDefaults({})
        self.steps = 0
        self.is_sealed = False
        self.is_replaying = True
        self.kept_signals: defaultdict[str, deque[Json]] = defaultdict(deque)
        self.listeners: dict[asyncio.Future[Json], tuple[str, float | None]] = {}
        """Each with its signal's name and the time at which it gives up, oldest first."""
        self.task: asyncio.Task[Json] | None = None
        self._main = main
        self._variables = copy_context()
        self._counts: Counter[str] = Counter()
        self._reaction = Reaction()

    # For the code

    def issue(self, command: Command) -> asyncio.Future[Json]:
        """Ask for a command to be carried out. Cancelling the future cancels it."""
        items = current_items.get()
        label = "".join(f"@item/{item.index}/" for item in items) + command.name
        is_wait = isinstance(command, Sleep | AskPerson)
        issued = OpenCommand(command, label, self.loop.create_future(), () if is_wait else items)
        _ = command.fingerprint  # now, before the code can change what it passed
        for item in issued.working_in:
            item.working += 1
        issued.future.add_done_callback(lambda _: self._on_settled(issued))
        self._reaction.issued.append(issued)
        return issued.future

    def publish(self, value: Json) -> None:
        self.published_bytes += len(codec.encode(value))
        self._reaction.published.append(value)

    # For the driver

    def react(self, input: WorkflowInput, at: float) -> Reaction:
        """Give the code an input, and run it until it waits again. No task may be running."""
        if input.kind in ("done", "failed", "asking") and input.name not in self.open:
            raise CodeMismatch(input.name, f"The code no longer waits for the step {input.name}.")
        self.loop.now = max(self.loop.now, at)
        self._reaction = reaction = Reaction()
        self.defaults = GeneratedDefaults(input.defaults if isinstance(input, Activation) else {})
        self._take(input)
        self.loop.run_ready()
        while not self.ending and self._rebalance_windows():
            self.loop.run_ready()
        reaction.issued = [] if self.ending else [c for c in reaction.issued if not c.future.done()]
        return reaction

    def name_new(self, reaction: Reaction) -> None:
        """Number the commands of a reaction that the journal does not have."""
        for issued in reaction.issued:
            self._open(issued, f"{issued.label}/{self._counts[issued.label] + 1}")

    def name_as_recorded(self, reaction: Reaction, recorded: Activation) -> None:
        """Give the commands the names that they had. Raises CodeMismatch if they differ.

        Their order within one reaction does not matter, since a `set` may have decided it.
        """
        names: defaultdict[tuple[str, str], deque[str]] = defaultdict(deque)
        for name, fingerprint in recorded.started.items():
            names[name.rpartition("/")[0], fingerprint].append(name)
        unexpected = []
        for issued in reaction.issued:
            if matching := names[issued.label, issued.command.fingerprint]:
                self._open(issued, matching.popleft())
            else:
                unexpected.append(issued.label)
        missing = [name for unmatched in names.values() for name in unmatched]
        if missing or unexpected or self.ending != recorded.ending:
            raise self._explain_mismatch(missing, unexpected, recorded)
        if not self.ending and (differing := {*reaction.cancelled} ^ {*recorded.cancelled}):
            name = min(differing)
            does = "no longer cancels" if name in recorded.cancelled else "now cancels"
            raise CodeMismatch(name, f"The code {does} the step {name}.")

    @property
    def ending(self) -> Ending | None:
        if not (self.task and self.task.done()):
            return None
        if isinstance(self.error, ContinueAsNew):
            return "continued"
        return "failed" if self.error else "completed"

    @property
    def error(self) -> BaseException | None:
        """What the function raised, once it has ended."""
        assert self.task
        error = asyncio.CancelledError() if self.task.cancelled() else self.task.exception()
        return _find_continuation(error) or error

    def _take(self, input: WorkflowInput) -> None:
        value = codec.loads(codec.encode(input.value))  # a copy, which the code may change
        match input.kind:
            case "start":
                self._start(WorkflowStart(**value))
            case "done":
                self.open[input.name].future.set_result(value)
            case "failed":
                error = StepTimedOut if value["code"] == "timeout" else StepFailed
                failure = error(value["message"], code=value["code"], step=input.name)
                self.open[input.name].future.set_exception(failure)
            case "asking":
                self._stop_working(self.open[input.name])
            case "signal":
                self._deliver_signal(input.name, value)
            case "seal":
                self.is_sealed = True
                for future, (name, _) in self.listeners.items():
                    if not future.done():
                        future.set_exception(make_closed_error(name))

    def _start(self, start: WorkflowStart) -> None:
        self.random.seed(start.seed)
        self.is_sealed = start.is_sealed
        for name, value in start.signals:
            self.kept_signals[name].append(value)
        self.task = self.loop.create_task(self._main(self, start.input), context=self._variables)

    def _deliver_signal(self, name: str, value: Json) -> None:
        for future, (awaited, _) in self.listeners.items():
            if awaited == name and not future.done():
                future.set_result(value)
                return
        self.kept_signals[name].append(value)

    def _start_timer(self, until: float) -> asyncio.Future[Json]:
        return self.issue(Sleep(name="@timer", until=until))

    def _open(self, issued: OpenCommand, name: str) -> None:
        issued.name = name
        self.open[name] = issued
        self._counts[issued.label] += 1
        self.steps += 1

    def _on_settled(self, issued: OpenCommand) -> None:
        self._stop_working(issued)
        if self.open.pop(issued.name, None) and issued.future.cancelled():
            self._reaction.cancelled.append(issued.name)

    def _stop_working(self, issued: OpenCommand) -> None:
        for item in issued.working_in:
            item.working -= 1
        issued.working_in = ()

    def _rebalance_windows(self) -> bool:
        """Let more items run, if any can. An inner map may keep an outer item busy, so it leads."""
        innermost_first = sorted(self.windows, key=lambda window: -window.depth)
        return any(window.rebalance() for window in innermost_first)

    def _explain_mismatch(
        self, missing: list[str], unexpected: list[str], recorded: Activation
    ) -> CodeMismatch:
        for name in missing:
            if name.rpartition("/")[0] in unexpected:
                return CodeMismatch(name, f"The step {name} now has other arguments.")
        if unexpected:
            does = f"starts {unexpected[0]}"
        elif self.ending == "failed":
            does = f"raises {type(self.error).__name__}: {self.error}"[:500]
        else:
            does = "ends" if self.ending else "waits"
        if missing:
            message = f"The journal has the step {missing[0]}, where the code now {does}."
            return CodeMismatch(missing[0], message)
        after = f"After {recorded.name}" if recorded.name else "At its start"
        did = "ended" if recorded.ending else "waited"
        return CodeMismatch(recorded.name or None, f"{after} the code {did}, and now it {does}.")


def _find_continuation(error: BaseException | None) -> ContinueAsNew | None:
    """Return the ContinueAsNew that a TaskGroup wrapped, unless something else failed with it."""
    if isinstance(error, BaseExceptionGroup):
        found = [_find_continuation(each) for each in error.exceptions]
        return found[0] if all(found) else None
    return error if isinstance(error, ContinueAsNew) else None


def make_closed_error(signal: str) -> StepFailed:
    return StepFailed(f"The execution was closed before the signal {signal!r} came.", code="closed")
