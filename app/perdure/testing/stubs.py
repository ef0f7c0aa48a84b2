"""What stands in for actions, steps and handlers."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial, wraps

from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.tools.functions import try_for_json
from perdure.runtime.actions.action import Action, CallContext
from perdure.runtime.actions.handlers import Handler, StepContext
from perdure.runtime.workflows.operations import find_context_parameters
from perdure.testing.errors import HarnessError, fail_test

Stub = Callable[..., Awaitable[object]]
_IN_PROCESS = ("function", "workspace")
"""The kinds of action that run as they are, unless they are stubbed."""


def make_stub(name: str, result: object) -> Stub:
    """Make an async function of a result, an exception or a function.

    A sync function runs on the event loop, so that calls keep their order from run to run.
    """
    if isinstance(result, type) and issubclass(result, Exception):
        result = result()
    function = result if callable(result) else partial(_give, result)

    async def stub(*args: object, **kwargs: object) -> object:
        _require_fitting_parameters(name, function, args, kwargs)
        try:
            value = function(*args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
        except BaseException as error:
            if _is_test_outcome(error):
                fail_test(error)
            raise
        if isinstance(value, Exception):
            raise value
        return value

    return wraps(function, assigned=("__annotations__",), updated=())(stub)


def _give(result: object, /, *args: object, **kwargs: object) -> object:
    return result


def _require_fitting_parameters(
    name: str, function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except ValueError:
        pass  # a built-in, which has no signature
    except TypeError as error:
        fail_test(HarnessError(f"The stub of {name!r} cannot take the call's arguments: {error}."))


def _is_test_outcome(error: BaseException) -> bool:
    """Tell whether a failed `assert` or `pytest.fail` raised it."""
    return isinstance(error, AssertionError) or hasattr(error, "pytrace")


@dataclass
class Stubs:
    """A harness's stubs, by name."""

    actions: dict[str, Stub] = field(default_factory=dict)
    steps: dict[str, Stub] = field(default_factory=dict)

    def copy(self) -> "Stubs":
        return Stubs(dict(self.actions), dict(self.steps))

    def replace_action(self, name: str, action: Action) -> Action:
        """Return the action with its stub, or made to fail the test if it would call out."""
        if action.invoke is None:
            return action
        if stub := self.actions.get(name):
            return Action(action.spec, partial(_invoke, stub), retries=action.retries)
        if action.spec.kind in _IN_PROCESS:
            return action
        return Action(action.spec, partial(_refuse_to_send, name, action.spec.kind))

    def replace_handler(self, name: str, handler: Handler) -> Handler:
        stub = self.steps.get(name)
        if stub is None:
            return handler

        async def run(step: StepContext) -> Json:
            writes = handler.spec.effect == "write"
            return await try_for_json(partial(stub, step), step.call, writes=writes)

        return replace(handler, run=run, can_stop=True, durable_function=None)


async def _invoke(stub: Stub, arguments: dict[str, Json], call: CallContext, /) -> Json:
    named = codec.loads(codec.encode(arguments))  # a copy, which the stub may change
    named |= dict.fromkeys(find_context_parameters(stub), call)
    writes = call.action_context.record.effect == "write"
    return await try_for_json(partial(stub, **named), call, writes=writes)


async def _refuse_to_send(
    name: str, kind: str, arguments: dict[str, Json], call: CallContext, /
) -> Json:
    message = (
        f"The action {name!r} ({kind}) would leave the process, so it was not sent. Stub it with "
        f"harness.stub({name!r}, result). {call.step} called it with {codec.dumps(arguments)[:500]}"
    )
    fail_test(HarnessError(message))
