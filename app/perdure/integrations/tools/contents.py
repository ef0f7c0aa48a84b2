"""Python functions that read, export, embed or rerank a workspace's contents."""

import logging
from collections.abc import Callable, Iterable

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.runtime.actions.functions import call_function
from perdure.runtime.workspace.contents import Unreadable

log = logging.getLogger(__name__)


async def call_reader(function: Callable[..., object], content: bytes) -> str:
    try:
        text = await call_function(function, content)
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(_log_and_describe("Its reader", error)) from None
    if not isinstance(text, str):
        raise Unreadable(f"Its reader gave {type(text).__name__}, and not text.")
    return text


async def call_exporter(function: Callable[..., object], content: bytes) -> bytes:
    try:
        result = await call_function(function, content)
        if not isinstance(result, str | bytes):
            raise TypeError(f"it gave {type(result).__name__}, and not bytes or text")
        return result.encode() if isinstance(result, str) else result
    except Exception as error:
        raise Invalid(_log_and_describe("The exporter", error), code="not_exported") from None


async def call_for_numbers(function: Callable[..., object], *arguments: object) -> Json:
    """Call a function, and return its result in plain lists, though it may be NumPy's."""
    return _as_lists(await call_function(function, *arguments))


def _as_lists(value: Json) -> Json:
    if hasattr(value, "tolist"):
        return value.tolist()
    is_nested = isinstance(value, Iterable) and not isinstance(value, str)
    return [_as_lists(each) for each in value] if is_nested else value


def _log_and_describe(who: str, error: Exception) -> str:
    log.warning("%s raised", who, exc_info=error)
    return f"{who} raised {type(error).__name__}: {error}"[:500]
