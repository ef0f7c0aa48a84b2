"""`ctx`: all that a workflow's code may ask of the world. Each answer is the same on a replay."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_type_hints, overload
from uuid import UUID

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from perdure.core import codec
from perdure.core.authority import Approvers
from perdure.core.codec import Json
from perdure.core.errors import StepFailed, StepTimedOut, describe_unknown
from perdure.core.models import TEN_YEARS, describe, read_as
from perdure.core.records import Effect
from perdure.runtime.actions.identity import Identity
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.workflow_definition import read_typed
from perdure.runtime.workflows import commands
from perdure.runtime.workflows.commands import Command, Undo, check_name
from perdure.runtime.workflows.instance import ContinueAsNew, WorkflowInstance, make_closed_error
from perdure.runtime.workflows.typed_output import declare_output
from perdure.runtime.workflows.window import Window, current_items

T = TypeVar("T")
R = TypeVar("R")
Duration = float | timedelta
QuestionKind = Literal["clarification", "decision"]

_NO_DEFAULT: Any = object()

current_context: ContextVar["WorkflowContext | None"] = ContextVar("workflow", default=None)
"""The context of the workflow whose own code is running. It is None inside a step."""


class WorkflowContext:
    """A workflow's first argument. A step, an action or an agent that fails raises StepFailed."""

    def __init__(
        self, instance: WorkflowInstance, execution_id: str, tenant: str, identity: Identity
    ) -> None:
        self._instance = instance
        self.execution_id = execution_id
        self.tenant = tenant
        self.user = identity.user
        self.context = identity.context
        """The request's. Its `secrets` are only for steps, through their CallContext."""
        self.workspace = WorkflowWorkspace(self)

    # Work

    @overload
    async def step(
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **options: Any
    ) -> T: ...

    @overload
    async def step(
        self, name: str, function: Callable[..., T], /, *args: Any, **options: Any
    ) -> T: ...

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        effect: Effect = "write",
        retry: int = 0,
        timeout: Duration = commands.STEP_TIMEOUT,
        approval: bool = False,
        undo: Undo | None = None,
        returns: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Call a function, sync or async, once, and return its result as its return hint's type.

        `retry` is how many more tries a failure gets. `returns` stands in for a missing hint.
        """
        if not callable(function):
            raise TypeError("ctx.step takes a function and then its arguments, not a call of it.")
        if isinstance(undo, str):
            raise TypeError(
                "A step's undo is a function, or (action, function that makes its input)."
            )
        command = commands.make_function_call(
            check_name(name), function, args, kwargs, effect, _to_seconds(timeout), approval, retry
        )
        command.result_type = _find_result_type(function) if returns is None else _adapt(returns)
        command.undo = _check_undo(undo)
        command.variables.run(current_context.set, None)
        return await self._run(command)

    async def action(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        retry: int | None = None,
        undo: Undo | None = None,
        returns: Any = None,
        **more_arguments: Any,
    ) -> Any:
        """Call one of the server's actions, with its policy and approval, and return its result.

        An argument that is itself named `retry`, `undo` or `returns` goes in the mapping.
        """
        given = _to_json({**(arguments or {}), **more_arguments})
        command = commands.CallAction(
            name=check_name(name),
            compared=given,
            result_type=None if returns is None else _adapt(returns),
            undo=_check_undo(undo),
            action=name,
            arguments=given,
            retries=None if retry is None else commands.make_retries(retry),
        )
        return await self._run(command)

    @overload
    async def agent(self, name: str | None = None, /, *, output: type[T], **fields: Any) -> T: ...

    @overload
    async def agent(self, name: str | None = None, /, **fields: Any) -> Any: ...

    async def agent(
        self, name: str | None = None, /, *, output: Any = None, answer: bool = False, **fields: Any
    ) -> Any:
        """Run a stored agent, or one that the fields describe, and return its data or its text.

        The fields are a request's. `output` is a type, or a request's `output`. With `answer`, its
        text is the execution's.
        """
        given = _to_json(fields)
        declared = declare_output(output)
        command = commands.RunAgent(
            name=check_name(name.partition("@")[0]) if name else "agent",
            compared=given.get("input"),  # so that a prompt can be improved while runs wait
            agent=name,
            spec=read_as(AgentSpec, given | ({"output": declared.spec} if declared.spec else {})),
            is_answer=answer,
        )
        result = await self._run(command)
        if result["text"] is not None:
            self._instance.text = result["text"]
        if declared.type is None:
            return result["value"]
        return declared.unwrap(self._read(declared.type, result["value"], command.name))

    async def map(
        self, function: Callable[[T], Awaitable[R]], items: Iterable[T], *, concurrency: int = 8
    ) -> list[R]:
        """Await the function for each item, so many at once, and return the results in order.

        An item that only waits does not count. The first error cancels the others, and is raised.
        """
        self._require_own_code()
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        window = Window(function, items, concurrency)
        self._instance.windows.append(window)
        try:
            return await window.run()
        finally:
            self._instance.windows.remove(window)

    # Waits

    async def approve(
        self,
        prompt: str,
        *,
        details: Any = None,
        timeout: Duration | None = None,
        approvers: Mapping[str, Any] | None = None,
    ) -> bool:
        """Ask for approval in the inbox. A denial and a time-out both return False."""
        command = commands.AskPerson(
            name="approval",
            compared=[str(prompt), details],  # an approval holds only for what was shown
            kind="approval",
            prompt=str(prompt),
            arguments=_to_json(details),
            response_schema=None,
            timeout=None if timeout is None else _to_seconds(timeout),
            approvers=read_as(Approvers, dict(approvers)) if approvers else None,
        )
        return bool(await self._run(command))

    @overload
    async def ask(
        self, prompt: str, *, timeout: Duration | None = None, kind: QuestionKind = "clarification"
    ) -> str: ...

    @overload
    async def ask(
        self,
        prompt: str,
        type: type[T],
        *,
        timeout: Duration | None = None,
        kind: QuestionKind = "clarification",
    ) -> T: ...

    async def ask(
        self,
        prompt: str,
        type: Any = str,
        *,
        timeout: Duration | None = None,
        kind: QuestionKind = "clarification",
    ) -> Any:
        """Ask a question in the inbox, and return the answer as that type.

        The execution's user may answer a `clarification`, and only an operator a `decision`.
        """
        if kind not in get_args(QuestionKind):
            raise ValueError(describe_unknown("kind", kind, get_args(QuestionKind)))
        answer_type = _adapt(type)
        command = commands.AskPerson(
            name="question",
            compared=str(prompt),
            result_type=answer_type,
            kind=kind,
            prompt=str(prompt),
            arguments=None,
            response_schema=answer_type.json_schema(),
            timeout=None if timeout is None else _to_seconds(timeout),
            approvers=None,
        )
        return await self._run(command)

    async def signal(
        self,
        name: str,
        type: Any = None,
        *,
        timeout: Duration | None = None,
        default: Any = _NO_DEFAULT,
    ) -> Any:
        """Return the value of the next signal of that name, which may have come already.

        After `timeout` it returns `default`, or raises a StepFailed that is also a TimeoutError.
        """
        self._require_main("signal", "Give the flow a `wait` step.")
        instance = self._instance
        if instance.kept_signals.get(name):
            value = instance.kept_signals[name].popleft()
        elif instance.is_sealed:
            raise make_closed_error(name)
        else:
            try:
                value = await self._listen(name, None if timeout is None else _to_seconds(timeout))
            except TimeoutError:
                if default is not _NO_DEFAULT:
                    return default
                raise StepTimedOut(f"The signal {name!r} did not come in time.") from None
        return value if type is None else self._read(_adapt(type), value, f"the signal {name!r}")

    async def sleep(self, duration: Duration) -> None:
        """Wait that long, holding no worker. `asyncio.sleep` does the same."""
        self._require_own_code()
        await asyncio.sleep(_to_seconds(duration))

    # What needs no waiting

    def publish(self, value: Any) -> Awaitable[None]:
        """Send a `flow.published` event to the execution's stream. Awaiting it is optional."""
        self._require_own_code()
        self._instance.publish(_to_json(value))
        published: asyncio.Future[None] = self._instance.loop.create_future()
        published.set_result(None)
        return published

    def now(self) -> datetime:
        """Return the time, in UTC, at which the latest result or signal came."""
        return datetime.fromtimestamp(self._instance.loop.now, UTC)

    def random(self) -> float:
        """Return a random number from 0 up to 1."""
        return self._instance.random.random()

    def uuid(self) -> UUID:
        """Return a random UUID. It is not fit to be a secret."""
        return UUID(int=int(self.random() * 2**53) << 75 | int(self.random() * 2**53), version=4)

    @property
    def steps_taken(self) -> int:
        """How many steps and waits the history has, which `limits.max_steps` bounds."""
        return self._instance.steps

    def continue_as_new(self, input: Any = None) -> NoReturn:
        """Start the workflow's newest version afresh with that input, in the same execution."""
        self._require_main("continue_as_new", "Return, and let a trigger call it again.")
        raise ContinueAsNew(_to_json(input))

    async def _run(self, command: Command) -> Any:
        self._require_own_code()
        if not isinstance(command, commands.AskPerson):
            for item in current_items.get():
                await item.hold_slot()
        value = await self._instance.issue(command)
        if command.result_type is None:
            return value
        return self._read(command.result_type, value, command.name)

    def _read(self, type: TypeAdapter[Any], value: Json, of: str) -> Any:
        typed = _read_result(type, value, of)
        self._instance.defaults.pin(typed, value)
        return typed

    async def _listen(self, name: str, seconds: float | None) -> Json:
        instance = self._instance
        future: asyncio.Future[Json] = instance.loop.create_future()
        instance.listeners[future] = name, None if seconds is None else instance.loop.now + seconds
        try:
            async with asyncio.timeout(seconds):
                return await future
        finally:
            del instance.listeners[future]

    def _require_main(self, method: str, advice: str) -> None:
        self._require_own_code()
        if not self._instance.is_main:
            raise RuntimeError(f"A flow's handler cannot use ctx.{method}. {advice}")

    def _require_own_code(self) -> None:
        if not self._instance.loop.is_running():
            raise RuntimeError("ctx belongs to the workflow's own code. A step cannot use it.")


class WorkflowWorkspace:
    """The execution's workspace. Each method is a call of the built-in action of the same name."""

    def __init__(self, context: WorkflowContext) -> None:
        self._action = context.action

    async def read(self, path: str, **options: Any) -> Any:
        return await self._action("workspace_read", path=path, **options)

    async def write(self, path: str, content: str, **options: Any) -> Any:
        return await self._action("workspace_write", path=path, content=content, **options)

    async def glob(self, pattern: str, **options: Any) -> Any:
        return await self._action("workspace_glob", pattern=pattern, **options)

    async def grep(self, pattern: str, **options: Any) -> Any:
        return await self._action("workspace_grep", pattern=pattern, **options)

    async def retrieve(self, query: str, **options: Any) -> Any:
        return await self._action("workspace_retrieve", query=query, **options)


def is_in_workflow() -> bool:
    """Tell whether the caller is a workflow's own code, and not one of its steps."""
    return current_context.get() is not None


def is_replaying() -> bool:
    """Tell whether the calling workflow code is being given results that it has had before."""
    ctx = current_context.get()
    return ctx is not None and ctx._instance.is_replaying


def pin_defaults(value: object, source: Json) -> None:
    """Make the generated defaults of a value that was read from `source` the same on a replay."""
    ctx = current_context.get()
    assert ctx
    ctx._instance.defaults.pin(value, source)


async def run_command(command: Command) -> Any:
    """Carry out a command for the calling workflow code. The adapters for frameworks use it."""
    ctx = current_context.get()
    assert ctx
    return await ctx._run(command)


def _read_result(type: TypeAdapter[Any], value: Json, of: str) -> Any:
    try:
        return read_typed(type, value, by_name=True)
    except ValidationError as error:
        message = f"The result of {of} is not of the declared type: {describe(error.errors())}"
        raise StepFailed(message, code="invalid_result") from None


def _to_json(value: Any) -> Json:
    return codec.loads(codec.encode(value))


def _to_seconds(duration: Duration) -> float:
    if isinstance(duration, datetime):
        raise TypeError("A wait takes seconds or a timedelta. For a time, pass `time - ctx.now()`.")
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not seconds <= TEN_YEARS:
        raise ValueError(f"A wait can last ten years at most, not {seconds} seconds.")
    return max(seconds, 0)


def _check_undo(undo: Undo | None) -> Undo | None:
    match undo:
        case None | str():
            return undo
        case (str(), make_arguments) if callable(make_arguments):
            return undo
        case _ if callable(undo):
            return undo
    raise TypeError("undo is a function, an action's name, or (action, function of the result).")


@lru_cache(maxsize=1024)
def _adapt(type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(type)


def _find_result_type(function: Callable[..., Any]) -> TypeAdapter[Any] | None:
    """Return the type in the function's return hint, if it has one that JSON can be read as."""
    while isinstance(function, partial):
        function = function.func
    hint = getattr(function, "__annotations__", {}).get("return")
    if isinstance(hint, str):
        hint = _resolve_return_hint(getattr(function, "__func__", function))
    if hint is None or inspect.isclass(function):
        return None
    with suppress(PydanticUserError, TypeError):
        return _adapt(hint)
    return None


@lru_cache(maxsize=1024)
def _resolve_return_hint(function: Callable[..., Any]) -> Any:
    try:
        return get_type_hints(function, include_extras=True)["return"]
    except NameError as error:
        message = f"The hints of {function.__name__} cannot be read ({error}). Pass returns=."
        raise TypeError(message) from None
