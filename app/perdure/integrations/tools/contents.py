"""Python functions that read, export, embed or rerank a workspace's contents."""

import logging
from collections.abc import Callable, Iterable

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.integrations.tools.functions import call
from perdure.runtime.workspace.contents import Unreadable

log = logging.getLogger(__name__)


async def read(function: Callable[..., object], content: bytes) -> str:
    try:
        text = await call(function, content)
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(_blame("Its reader", error)) from None
    if not isinstance(text, str):
        raise Unreadable(f"Its reader gave {type(text).__name__}, and not text.")
    return text


async def export(function: Callable[..., object], content: bytes) -> bytes:
    try:
        result = await call(function, content)
        if not isinstance(result, str | bytes):
            raise TypeError(f"it gave {type(result).__name__}, and not bytes or text")
        return result.encode() if isinstance(result, str) else result
    except Exception as error:
        raise Invalid(_blame("The exporter", error), code="not_exported") from None


async def numbers(function: Callable[..., object], *arguments: object) -> Json:
    """Its result in plain lists, though it may be NumPy's."""
    return _listed(await call(function, *arguments))


def _listed(value: Json) -> Json:
    if hasattr(value, "tolist"):
        return value.tolist()
    is_nested = isinstance(value, Iterable) and not isinstance(value, str)
    return [_listed(each) for each in value] if is_nested else value


def _blame(who: str, error: Exception) -> str:
    log.warning("%s raised", who, exc_info=error)
    return f"{who} raised {type(error).__name__}: {error}"[:500]
