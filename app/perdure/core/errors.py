"""Errors that people read. Each has a stable `code` and a message that names the cause.

PerdureError
├── Refusal             a request that cannot be accepted; `http/problems.py` gives the status
│   ├── Malformed, TooLarge, Invalid
│   ├── Unauthenticated, Forbidden, Throttled
│   └── NotFound, Conflict, Stale
├── Unavailable         the database cannot be reached
├── StartupError        the process cannot start
└── Failure             ends a step or an execution
    ├── OutputInvalid, OutputTruncated
    └── ModelFailed, AttachmentFailed, LimitExceeded, StepFailed
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from perdure.core.spaces import explain_odd_space


class PerdureError(Exception):
    """The base of every error that has a stable `code`."""

    code = "internal_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code:
            self.code = code


class Refusal(PerdureError):
    """A request that cannot be accepted."""


class Malformed(Refusal):
    """A body that cannot be parsed."""

    code = "malformed_body"


class TooLarge(Refusal):
    """A body or a value that is over its limit."""

    code = "too_large"


class Invalid(Refusal):
    """A request that parses, but breaks a rule."""

    code = "invalid_request"


class Unauthenticated(Refusal):
    """A request with no valid key or token."""

    code = "unauthenticated"


class Forbidden(Refusal):
    """A request that its caller may not make."""

    code = "forbidden"


class Throttled(Refusal):
    """A request over a rate limit, which may be made again after `retry_after` seconds."""

    code = "rate_limited"

    def __init__(self, message: str, *, retry_after: float, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class NotFound(Refusal):
    """A request for something that does not exist, or is another tenant's."""

    code = "not_found"


class Conflict(Refusal):
    """A request that the current state does not allow."""

    code = "conflict"


class Stale(Refusal):
    """A write whose precondition no longer holds."""

    code = "precondition_failed"


class Unavailable(PerdureError):
    """A failure to reach the database."""

    code = "database_unavailable"


class StartupError(PerdureError):
    """A reason why the process cannot start."""

    code = "cannot_start"


class Failure(PerdureError):
    """An error that ends a step or an execution."""


class OutputInvalid(Failure):
    """An answer that was still rejected after its retries."""

    code = "output_invalid"


class OutputTruncated(Failure):
    """An answer that a limit on output tokens cut short."""

    code = "output_truncated"


class ModelFailed(Failure):
    """A reply that no model gave, after all retries and fallbacks."""

    code = "model_failed"


class AttachmentFailed(Failure):
    """An attachment that cannot be fetched or read."""

    code = "attachment_failed"


class StepFailed(Failure):
    """A step of a flow or a workflow failed. `code` says how, and `step` names a workflow's."""

    code = "step_failed"

    def __init__(self, message: str, *, code: str | None = None, step: str | None = None) -> None:
        super().__init__(message, code=code)
        self.step = step


class StepTimedOut(StepFailed, TimeoutError):
    """A workflow's wait for a signal or an answer ran out of time."""

    code = "timeout"


class Cancelled(Failure):
    """A workflow has undone its writes after a cancel, and now ends as cancelled."""

    code = "cancelled"


class LimitExceeded(Failure):
    """An execution's reaching one of its `limits`."""

    code = "limit_exceeded"

    def __init__(self, limit: str, value: float) -> None:
        super().__init__(f"The execution reached its limit {limit} ({value:.10g}).")
        self.limit = limit


def dump_error(error: PerdureError) -> dict[str, Any]:
    """Describe an error as JSON, under the nearest of this module's classes. A stored format."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == __name__)
    return {"type": kind.__name__, **vars(error), "code": error.code}


def load_error(dumped: dict[str, Any]) -> PerdureError:
    """Rebuild the error that `dump_error` described."""
    kind: type[PerdureError] = globals()[dumped["type"]]
    error = kind.__new__(kind, dumped["message"])
    vars(error).update({name: value for name, value in dumped.items() if name != "type"})
    return error


def describe_unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Write a message such as `Unknown model 'fsat'. Did you mean 'fast'?`"""
    names = sorted(known)
    message = f"Unknown {what} {name[:200]!r}{explain_odd_space(name[:200])}."
    if nearest := get_close_matches(name[:200], names, n=1):
        return f"{message} Did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 12:
        return f"{message} Known: {', '.join(names)}."
    return message
