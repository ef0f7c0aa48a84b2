"""Calling a user's function, sync or async, as one try of an action."""

import asyncio
import inspect
import logging
from collections.abc import Callable

from perdure.core.threads import in_thread
from perdure.runtime.actions.action import ActionFailed, CallContext, NotSent, OutcomeUnknown

log = logging.getLogger(__name__)


async def try_function(
    function: Callable[[], object],
    context: CallContext,
    *,
    writes: bool,
    network_errors: tuple[type[Exception], ...] = (OSError,),
) -> object:
    """Call the function once. Raises ActionFailed, NotSent or OutcomeUnknown."""
    try:
        return await call_function(function)
    except (ActionFailed, NotSent, OutcomeUnknown):
        raise
    except Exception as error:
        action_context = context.action_context
        may_quote = not (action_context.record.redact or action_context.identity.secrets)
        log.warning("A function raised, at step %s", context.step, exc_info=may_quote)
        # A write that crashed may have crashed after its effect.
        is_unknown = writes or isinstance(error, network_errors)
        cause = f"The function raised {type(error).__name__}: {error}"
        cause = action_context.identity.redact(cause)[:1000]
        raise (OutcomeUnknown if is_unknown else ActionFailed)(cause) from None


async def call_function(
    function: Callable[..., object], /, *positional: object, **named: object
) -> object:
    """Await an async function, or run any other in a thread."""
    if inspect.iscoroutinefunction(function):
        try:
            return await function(*positional, **named)
        except SystemExit as error:
            raise RuntimeError("the function called sys.exit") from error
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise RuntimeError("the function awaited something that was cancelled") from error
    result = await in_thread(lambda: function(*positional, **named))
    return await result if inspect.isawaitable(result) else result
