"""Doing what the machine asks for: each effect is one durable step, under the effect's name."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from pydantic import TypeAdapter, ValidationError

from perdure.core import codec
from perdure.core.authority import combine_approvers
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.errors import Failure, Invalid, LimitExceeded, StepFailed
from perdure.core.events import StrategyChosen
from perdure.core.paths import Segments, matches
from perdure.core.records import ActionRecord, Outcome, Wait
from perdure.core.redaction import redact
from perdure.runtime.actions.action import Action, CallContext, GrantedAction
from perdure.runtime.actions.handlers import (
    CHANGES,
    Change,
    Handler,
    StepContext,
    describe_missing_handler,
)
from perdure.runtime.actions.names import expand_wildcards
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.agent.loop import AgentRole
from perdure.runtime.agent.prompt import SLOTS
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.calls.call import call_action
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.durable import inbox
from perdure.runtime.durable.missing_code import wait_for_code
from perdure.runtime.flows import definition as steps
from perdure.runtime.flows import planning
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.speculation import find_field_triggers
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.flows.snapshot import Done, FieldSeen, Input, StepFault, Withdrawn, Wrote
from perdure.runtime.subagents.pins import PinnedAgent
from perdure.runtime.subagents.runner import AgentRunner
from perdure.runtime.workflow_definition import WorkflowFunction
from perdure.runtime.workflows.handlers import run_handler

_CHANGE_LIST = TypeAdapter(list[Change])


class EffectRunner(AgentHook):
    """The running of one effect, and the hook on the agent that it may start.

    It reads all that it needs of the machine when it is made.
    """

    def __init__(
        self,
        name: str,
        machine: Machine,
        pinned: PinnedFlow,
        context: ExecutionContext,
        report: Callable[[Input], None],
    ) -> None:
        self._name = name
        self._pinned = pinned
        self._context = context
        self._run = context.run
        self._report = report
        self.effect = machine.snapshot.effects[name]
        branch = machine.snapshot.branches[self.effect.branch]
        self._step = machine.step(branch)
        self._step_name = machine.step_name(branch)
        self.is_speculative = machine.find_speculation(branch) is not None
        self._acceptance_waiters: list[asyncio.Future[None]] = []
        triggers = [] if self.is_speculative else find_field_triggers(machine, branch)
        self._patterns = [trigger.path for trigger in triggers]
        lineage = machine.lineage(branch, across_flows=True)
        self._may_be_retried = any(machine.step(each).retry for each in lineage)
        self._signal = branch.current and branch.current.signal
        self._handler_names = {
            "input": machine.snapshot.realms[branch.realm].input,
            "value": branch.value,
        }
        if self.effect.kind == "call":
            state = machine.get_state(branch)
            state.mark_shared()
            self._handler_names["state"] = state.peek()
        self._agent: AgentRunner | None = None
        self._wrote = False

    async def run(self) -> None:
        """Run the effect, and report its `Done`, with a fault if it failed."""
        try:
            done = await self._perform()
        except (Failure, Invalid) as failure:
            self.retract_output("step_failed")
            if isinstance(failure, LimitExceeded) and failure.limit != "max_turns":
                self._run.stop(failure)
                return
            is_final = isinstance(failure, Invalid)
            done = Done(
                self._name, fault=StepFault(failure.code, failure.message, is_final=is_final)
            )
        done.wrote |= self._wrote
        self._report(done)

    def accept(self) -> None:
        """Let it do what it has held back, since its speculation was accepted."""
        self.is_speculative = False
        for future in self._acceptance_waiters:
            if not future.done():
                future.set_result(None)

    def retract_output(self, reason: str) -> None:
        """Withdraw what its agent has shown."""
        if self._agent:
            self._agent.retract_output(reason)

    async def _perform(self) -> Done:
        step = self._step
        kind = self.effect.kind
        details = self.effect.details
        if kind == "settle":  # the driver has waited for the steps that were stopped
            return Done(self._name)
        if kind in ("sleep", "backoff", "timeout", "expiry"):
            await self._wait_until_accepted()
            await self._sleep(details)
            return Done(self._name)
        match step:
            case steps.ActionStep():
                return _record_to_done(await self._call(self._context.actions, step.action))
            case steps.CallStep():
                return await self._call_handler(step.call)
            case steps.AgentStep():
                spec = self._pinned.build_agent_spec(step.agent, details)
                outcome = await self._ask_model(
                    self._fill_input(spec), self._build_role(step.answer)
                )
                return Done(
                    self._name,
                    _extract_value(spec, outcome),
                    text=outcome.text if step.answer else None,
                )
            case steps.DagStep():
                return await self._plan(step.dag)
            case steps.WaitStep():
                return await self._ask_person(step)
        raise AssertionError(kind)

    async def _sleep(self, seconds: float) -> None:
        kind = self.effect.kind
        signal = self._signal

        def waits(until: datetime) -> list[Wait]:
            if kind == "expiry":
                return [Wait(kind="signal", step=self._step_name, signal=signal, until=until)]
            return (
                [Wait(kind="sleep", step=self._step_name, until=until)] if kind == "sleep" else []
            )

        if kind == "backoff":
            seconds = Backoff(seconds, jitter=(1, 1.25)).pause_after(1)
        await self._run.sleep(self._name, seconds, backoff=kind == "backoff", waits=waits)

    # Actions and handlers

    async def _call(self, granted: Mapping[str, GrantedAction], name: str) -> ActionRecord:
        await self.before_call(granted[name])
        record = await call_action(
            self._context, self._name, granted, name, self.effect.details, for_model=False
        )
        self.after_call(record)
        return record

    async def before_call(self, action: GrantedAction) -> None:
        if not action.is_harmless:
            await self._wait_until_accepted()
        if action.effect != "read" and self._may_be_retried and not self.effect.wrote:
            self._report(Wrote(self._name))

    def after_call(self, record: ActionRecord) -> None:
        self._wrote |= record.effect != "read" and record.status in ("success", "unknown")

    async def _wait_until_accepted(self) -> None:
        """Wait until the effect's speculation is accepted, if it is part of one."""
        if self.is_speculative:
            self._acceptance_waiters.append(asyncio.get_running_loop().create_future())
            await self._run.park(self._acceptance_waiters[-1])

    async def _call_handler(self, name: str) -> Done:
        handler = await self._find_handler(name)
        if handler and handler.durable_function:
            return await self._run_durable_handler(name, handler.durable_function)
        current = None

        async def invoke(arguments: dict[str, Json], call: CallContext) -> Json:
            assert handler
            step = StepContext(self._handler_names, arguments, call)
            return {"value": await handler.run(step), CHANGES: step.changes}

        if handler:
            current = Action(handler.spec, invoke, handler.can_stop)
        granted = GrantedAction(name, self._pinned.handlers[name], current)
        return _split_changes(_record_to_done(await self._call({name: granted}, name)))

    async def _find_handler(self, name: str) -> Handler | None:
        """Return the handler, or None if its call has ended. Wait for code if none fits."""
        journal = self._run.journal
        if journal.get(self._name) is not None:
            return None
        handler = self._context.catalog.handlers.get(name)
        if handler is None:
            await wait_for_code(self._run, self._step_name, describe_missing_handler(name))
        begun_otherwise = "try/1" if handler.durable_function else "@handler/@log/1"
        if journal.get(f"{self._name}/{begun_otherwise}") is not None:
            message = f"The handler {name!r} has gained or lost its ctx since this step began."
            await wait_for_code(self._run, self._step_name, message)
        return handler

    async def _run_durable_handler(self, name: str, function: WorkflowFunction) -> Done:
        await self.before_call(GrantedAction(name, self._pinned.handlers[name], None))
        self._wrote = True  # any of its steps may, so the flow must not try it again
        value = await run_handler(
            self._context,
            self._pinned.request,
            self._name,
            function,
            self._handler_names,
            self.effect.details,
        )
        return _split_changes(Done(self._name, value))

    # Models

    def _build_role(self, answer: bool, under: str = "") -> AgentRole:
        return AgentRole(
            prefix=f"{self._name}/{under}",
            step=self._step_name,
            answer=answer,
            hooks=[self],
        )

    async def _ask_model(self, spec: AgentSpec, role: AgentRole) -> Outcome:
        context = self._context
        if "history" in spec.model_fields_set:  # in place of the session's
            context = replace(context, prompt=PromptContext())
        self._agent = AgentRunner(self._pinned.agents)
        return await self._agent.run(context, spec, role)

    def _fill_input(self, spec: AgentSpec) -> AgentSpec:
        if spec.input is None and "input" not in self.effect.details:
            spec = spec.model_copy(update={"input": self._handler_names["value"]})
        has_goal = isinstance(spec, PinnedAgent) and spec.goal
        if not (has_goal or spec.history or spec.attachments) and all(
            getattr(spec, s) is None for s in SLOTS
        ):
            raise StepFailed("There is nothing to ask the model. Give the step an `input`.")
        return spec

    def on_field(self, segments: Segments, value: Json) -> None:
        if any(matches(pattern, segments) for pattern in self._patterns):
            self._report(FieldSeen(self._name, segments, value))

    def on_reset(self) -> None:
        if self._patterns:
            self._report(Withdrawn(self._name))

    async def _plan(self, dag: steps.Dag) -> Done:
        """Have a model plan the DAG, and get approval for it if that is required."""
        request = self._pinned.request
        is_main = dag is self._pinned.main
        names = request.actions if is_main and dag.actions is None else dag.actions or []
        granted = self._context.actions
        actions = {name: granted[name].pinned for name in expand_wildcards(names, granted)}
        inherited = {"model", "stage_models", "options", "limits"}
        base = (
            request
            if is_main
            else AgentSpec(**{name: getattr(request, name) for name in inherited})
        )
        spec_to_plan = self._fill_input(
            base.model_copy(update=self.effect.details | {"actions": names})
        )
        tasks_inherit = is_main and self._pinned.planned_tasks_inherit
        planner = planning.DagPlanner(
            dag, spec_to_plan, actions, self._pinned.skills, tasks_inherit
        )
        role = AgentRole(
            prefix=f"{self._name}/",
            step=f"{self._step_name}/@plan",
            answer=False,
            stage="planner",
            validators={planning.CHECK: planner.find_problem},
        )
        plan = (await self._ask_model(planner.build_spec(), role)).data
        if is_main and dag.plan == "auto":
            await self._run.step(
                f"{self._name}/choice",
                partial(self._emit_strategy, len(plan["tasks"])),
                is_local=True,
            )
        if not plan["tasks"]:
            outcome = await self._ask_model(spec_to_plan, self._build_role(is_main, "answer/"))
            text = outcome.text if is_main else None
            return Done(self._name, {"answer": _extract_value(spec_to_plan, outcome)}, text=text)
        if dag.approval == "always":
            await self._wait_until_accepted()
            name = f"{self._name}/approval"
            execution_id = self._run.journal.execution_id
            pending = inbox.build_item(
                execution_id,
                name,
                "approval",
                self._step_name,
                arguments=plan,
                prompt="Run this plan?",
                **combine_approvers([dag.approvers]),
            )
            item = await inbox.ask(self._run, name, pending)
            if item.status != "approved":
                return _build_denial(self._name, "The plan", item.reason)
        return Done(self._name, planner.complete(plan))

    async def _emit_strategy(self, tasks: int) -> None:
        reason = (
            f"The planner wrote {tasks} tasks." if tasks else "The planner saw no need for a graph."
        )
        self._run.journal.emit(StrategyChosen(strategy="dag" if tasks else "direct", reason=reason))

    # People

    async def _ask_person(self, step: steps.WaitStep) -> Done:
        """Open the step's inbox item. The result has no value if that expired."""
        wait = step.wait
        details = self.effect.details
        assert wait.kind is not None
        assert wait.kind != "signal"
        name = f"{self._name}/{wait.kind}"
        prompt = details["prompt"]
        timeout = details["timeout"]
        pending = inbox.build_item(
            self._run.journal.execution_id,
            name,
            wait.kind,
            self._step_name,
            timeout,
            prompt=None if prompt is None else codec.as_text(prompt),
            arguments=details["arguments"],
            response_schema=wait.response_schema,
            **combine_approvers([wait.approvers]),
        )
        item = await inbox.ask(self._run, name, pending)
        if item.status == "expired":
            return Done(self._name)
        if wait.kind == "approval":
            answer = {"approved": item.status == "approved", "reason": item.reason}
            return Done(self._name, {"answer": answer})
        if item.status == "denied":
            return _build_denial(self._name, f"The {wait.kind}", item.reason)
        return Done(self._name, {"answer": item.value})


def _extract_value(spec: AgentSpec, outcome: Outcome) -> Json:
    return outcome.data if spec.output and spec.output.is_data else outcome.text


def _split_changes(done: Done) -> Done:
    """Take a handler's changes out of its value. An operator's decision gives just the value."""
    if isinstance(done.value, dict) and CHANGES in done.value:
        done.changes = _read_changes(done.value[CHANGES])
        done.value = done.value.get("value")
    return done


def _record_to_done(record: ActionRecord) -> Done:
    if record.error is None:
        return Done(record.step, record.result)
    record = redact(record)
    assert record.error
    is_final = record.error.code in ("denied", "expired", "invalid_arguments", "action_removed")
    return Done(
        record.step, fault=StepFault(record.error.code, record.error.message, is_final=is_final)
    )


def _build_denial(effect: str, what: str, reason: str | None) -> Done:
    message = f"{what} was denied{f': {reason}' if reason else '.'}"
    return Done(effect, fault=StepFault("denied", message, is_final=True))


def _read_changes(given: Json) -> list[Change]:
    try:
        return _CHANGE_LIST.validate_python(given)
    except ValidationError:
        raise StepFailed(f"The result's {CHANGES} is not a handler's list of changes.") from None
