"""Carrying out a workflow's commands, each as one durable step."""

import asyncio
import hashlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, assert_never

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from perdure.core import clock, codec
from perdure.core.authority import combine_approvers
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import Failure, Refusal, StepFailed
from perdure.core.events import StepCancelled, StepFailure, StepFinished, StepStarted
from perdure.core.records import ActionRecord, Error, Wait
from perdure.core.redaction import redact
from perdure.runtime.actions.action import MAX_RESULT_BYTES, Action, CallContext, GrantedAction
from perdure.runtime.actions.functions import try_function
from perdure.runtime.agent.loop import AgentRole
from perdure.runtime.agent.prompt import SLOTS
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.calls.approval import CallRefused, raise_if_refused
from perdure.runtime.calls.call import call_action
from perdure.runtime.calls.discovery import grant_actions
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox
from perdure.runtime.skills.skill import ExecutionSkills
from perdure.runtime.subagents.pins import Pins, specialize
from perdure.runtime.subagents.runner import AgentRunner
from perdure.runtime.workflows import commands
from perdure.runtime.workflows.commands import Command, to_data
from perdure.runtime.workflows.framework_model import request_model

MAX_SHOWN_ARGUMENT_BYTES = 16 << 10
_UNUSABLE = "$unusable"
"""The key of a result that stands for one which cannot be journaled. The step did take effect."""
_NOT_PINNED = {*SLOTS, "system", "history", "attachments", "retrieve"}


class Operations:
    """The steps of one workflow, or of one call of a flow's handler."""

    def __init__(self, context: ExecutionContext, request: AgentSpec, prefix: str) -> None:
        # A write that was sent is left to finish, so that it is known whether to undo it.
        self.context = replace(context, cancel_grace=None)
        self.prefix = prefix
        self._request = request
        self._run = context.run
        self._pinned: dict[str, tuple[Pins, ExecutionContext] | Failure | Refusal] = {}
        self._pinning = asyncio.Lock()

    async def carry_out(self, step: str, command: Command) -> Json:
        """Return the command's result. Raises a Failure or a Refusal."""
        match command:
            case commands.CallFunction():
                return _get_result(await self._call_function(step, command))
            case commands.CallAction():
                return _get_result(await self._call_action(step, command))
            case commands.RunAgent():
                return await self._run_agent(step, command)
            case commands.RequestModel():
                return await request_model(self.context, step, command.model, command.request)
            case commands.AskPerson():
                return await self._ask_person(step, command)
            case commands.Sleep():
                return await self._sleep(step, command)
            case _:
                assert_never(command)

    async def _call_function(self, step: str, command: commands.CallFunction) -> ActionRecord:
        function = self.context.interceptor.choose_function(command.name, command.function)
        spec = command.spec
        arguments = _name_arguments(command)
        if spec.approval == "always":  # an edit could not be passed to the function
            spec = spec.model_copy(update={"parameters": {"const": arguments}})
        elif (size := len(codec.encode(arguments))) > MAX_SHOWN_ARGUMENT_BYTES:
            arguments = {"omitted": f"{size} bytes"}

        async def invoke(_: dict[str, Json], call: CallContext) -> Json:
            injected = dict.fromkeys(find_context_parameters(function), call)
            bound = partial(function, *command.args, **command.kwargs, **injected)
            trying = try_function(bound, call, writes=spec.effect == "write")
            result = await asyncio.create_task(trying, context=command.variables.copy())
            return _make_storable(result, command.result_type)

        action = Action(
            spec, invoke, inspect.iscoroutinefunction(function), retries=command.retries
        )
        granted = {command.name: GrantedAction(command.name, spec, action)}
        return await call_action(
            self.context, step, granted, command.name, arguments, for_model=False
        )

    async def _call_action(self, step: str, command: commands.CallAction) -> ActionRecord:
        name = command.action
        _, context = await self._pin({"action": name})
        granted = context.actions[name]
        if command.retries and granted.current:
            granted = replace(granted, current=replace(granted.current, retries=command.retries))
        return await call_action(
            context, step, {name: granted}, name, command.arguments, for_model=False
        )

    async def _run_agent(self, step: str, command: commands.RunAgent) -> Json:
        journal = self._run.journal
        needs = command.spec.model_dump(
            mode="json", exclude_unset=True, exclude=_NOT_PINNED, by_alias=True
        )
        pins, context = await self._pin({"agent": command.agent, "spec": needs})
        stored = pins.agents[command.agent] if command.agent else None
        spec = specialize(self._request, stored, command.spec)
        runner = AgentRunner(pins.agents)
        about = {"step": step, "kind": "agent", "place": command.name}
        if journal.get(f"{step}/started") is None:
            journal.record(f"{step}/started", {}, "note")
            journal.emit(StepStarted(attempt=1, **about))
        try:
            outcome = await runner.run(
                context, spec, AgentRole(f"{step}/", step, command.is_answer)
            )
        except (Failure, Refusal) as failure:
            runner.retract_output("step_failed")
            error = Error(code=failure.code, message=failure.message)
            journal.emit(StepFailure(error=error, will_retry=False, **about))
            raise
        except asyncio.CancelledError:
            if not self._run.stopping:
                runner.retract_output("cancelled")
                journal.emit(StepCancelled(**about))
            raise
        journal.emit(StepFinished(value=None, **about))
        return {
            "value": spec.get_value(outcome),
            "text": outcome.text if command.is_answer else None,
        }

    async def _ask_person(self, step: str, command: commands.AskPerson) -> Json:
        name = f"{step}/{command.kind}"
        asking = inbox.build_item(
            self._run.journal.execution_id,
            name,
            command.kind,
            step,
            command.timeout,
            prompt=command.prompt,
            arguments=command.arguments,
            response_schema=command.response_schema,
            **combine_approvers([command.approvers]),
        )
        asking.action = command.action
        item = await inbox.ask(self._run, name, asking)
        if command.action:
            try:
                raise_if_refused(item)
            except CallRefused as refusal:
                raise StepFailed(refusal.error.message, code=refusal.error.code) from None
        if command.kind == "approval":
            return item.status == "approved"
        if item.status == "expired":
            raise StepFailed("Nobody answered in time.", code="timeout")
        if item.status == "denied":
            reason = f": {item.reason}" if item.reason else "."
            raise StepFailed(f"The question was declined{reason}", code="denied")
        return item.value

    async def _sleep(self, step: str, command: commands.Sleep) -> None:
        def describe(until: datetime) -> list[Wait]:
            return [Wait(kind="sleep", step=step, until=until)]

        seconds = max(0.0, min(command.until - clock.now().timestamp(), commands.LONGEST_SLEEP))
        await self._run.sleep(step, seconds, waits=describe)

    async def _pin(self, needs: Mapping[str, Json]) -> tuple[Pins, ExecutionContext]:
        """Return the definitions that a step needs, as they were when one first needed them."""
        digest = hashlib.sha256(codec.encode(needs)).hexdigest()[:16]
        async with self._pinning:
            if digest not in self._pinned:
                try:
                    self._pinned[digest] = await self._load(f"{self.prefix}/@pins/{digest}", needs)
                except (Failure, Refusal) as error:
                    self._pinned[digest] = error
        pinned = self._pinned[digest]
        if isinstance(pinned, Exception):
            raise pinned
        return pinned

    async def _load(self, name: str, needs: Mapping[str, Json]) -> tuple[Pins, ExecutionContext]:
        context = self.context
        pin = partial(retry_on_outage, partial(context.definitions.pin, needs))
        pins = Pins.decode(await self._run.step(name, pin, is_local=True))
        catalog = await context.definitions.load_catalog(pins.actions)
        skills = ExecutionSkills(pins.skills, context.skills.library)
        context = replace(context, catalog=catalog, skills=skills)
        actions = await grant_actions(context, pins.actions, self._request.policy, f"{name}/tools")
        return pins, replace(context, actions=actions)


def _get_result(record: ActionRecord) -> Json:
    """Return a call's result. Raises StepFailed."""
    if record.error:
        error = redact(record).error
        assert error
        raise StepFailed(error.message, code=error.code)
    if isinstance(record.result, dict) and record.result.keys() == {_UNUSABLE}:
        raise StepFailed(record.result[_UNUSABLE], code="invalid_result")
    return record.result


def _encode_readably(result: object, type: TypeAdapter[Any] | None) -> bytes:
    """Encode a result so that its type can read it, which a model's usual JSON may not allow."""
    encoded = codec.encode(result)
    if type is None or len(encoded) > MAX_RESULT_BYTES:
        return encoded
    try:
        type.validate_json(encoded, by_name=True)
    except ValidationError:  # as for a computed field, or an alias that is only for output
        with suppress(ValueError):
            return to_json(result, by_alias=False, round_trip=True, inf_nan_mode="null")
    except Exception:  # a validator's own fault, which the workflow's code is to meet
        return encoded
    return encoded


def _make_storable(result: object, type: TypeAdapter[Any] | None) -> Json:
    try:
        encoded = _encode_readably(result, type)
        if len(encoded) <= MAX_RESULT_BYTES:
            return codec.loads_untrusted(encoded)
        cause = f"it is larger than {MAX_RESULT_BYTES} bytes"
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error)[:200]
    return {_UNUSABLE: f"The function ran, but its result cannot be journaled as JSON: {cause}."}


def _name_arguments(command: commands.CallFunction) -> dict[str, Json]:
    """Describe a function's arguments for its record, under their parameters' names if possible."""
    if command.shown_arguments is not None:
        return command.shown_arguments
    named = {"args": command.args, **command.kwargs}
    with suppress(TypeError, ValueError):
        signature = inspect.signature(command.function)
        named = dict(signature.bind_partial(*command.args, **command.kwargs).arguments)
    described: dict[str, Json] = to_data(named)
    return described


def find_context_parameters(function: Callable[..., object]) -> list[str]:
    """Return the names of the parameters that are hinted `CallContext`."""
    hints = getattr(function, "__annotations__", {})
    return [name for name, hint in hints.items() if hint in (CallContext, "CallContext")]
