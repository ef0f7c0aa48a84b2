"""Having actions judge an answer that has passed every other check."""

from collections.abc import Sequence

from perdure.core.codec import Json
from perdure.core.errors import OutputInvalid
from perdure.core.redaction import redact
from perdure.runtime.calls.call import call_action
from perdure.runtime.context import ExecutionContext


async def call_validators(
    context: ExecutionContext, step: str, actions: Sequence[str], data: Json
) -> list[str]:
    """Call each action under that step, and return their objections. Raises a Failure."""
    violations = []
    for number, name in enumerate(actions, 1):
        record = await call_action(
            context, f"{step}/{number}", context.actions, name, {"data": data}, for_model=False
        )
        if error := redact(record).error:
            raise OutputInvalid(f"The validator {name} gave no verdict: {error.message}")
        verdict = record.result
        if verdict is not None and verdict is not True:
            violations.append(
                verdict if verdict and isinstance(verdict, str) else f"{name} rejected it."
            )
    return violations
