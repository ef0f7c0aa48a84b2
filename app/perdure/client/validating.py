"""Local checks of an answer, which the server calls as a `client` action."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from perdure.client.errors import ActionFailed
from perdure.client.functions import Function, LocalAction, describe_errors


def build_validator(shape: TypeAdapter[Any] | None, checks: Sequence[Function]) -> LocalAction:
    """Make the action that runs the output type's own validators, and then the checks."""

    async def validate_in_client(data: Any) -> str | None:
        """Check an answer in the program that asked for it."""
        try:
            answer = shape.validate_python(data, strict=False) if shape else data
            for check in checks:
                verdict = await asyncio.to_thread(check, answer)
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
                if verdict and isinstance(verdict, str):
                    return verdict
                if verdict is not None and verdict is not True:
                    return f"{getattr(check, '__name__', 'A check')} rejected it."
        except ValidationError as error:
            return describe_errors(error)
        except (ActionFailed, ValueError) as error:
            return str(error) or type(error).__name__
        return None

    return LocalAction(validate_in_client)
