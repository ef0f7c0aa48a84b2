"""Errors that people read. Each has a stable `code` and a message that names the cause.

PerdureError
├── Refusal             a request that cannot be accepted; `api/problems.py` gives the status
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
    code = "internal_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code:
            self.code = code


class Refusal(PerdureError):
    pass


class Malformed(Refusal):
    code = "malformed_body"


class TooLarge(Refusal):
    code = "too_large"


class Invalid(Refusal):
    code = "invalid_request"


class Unauthenticated(Refusal):
    code = "unauthenticated"


class Forbidden(Refusal):
    code = "forbidden"


class Throttled(Refusal):
    code = "rate_limited"

    def __init__(self, message: str, *, retry_after: float, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class NotFound(Refusal):
    code = "not_found"


class Conflict(Refusal):
    code = "conflict"


class Stale(Refusal):
    code = "precondition_failed"


class Unavailable(PerdureError):
    code = "database_unavailable"


class StartupError(PerdureError):
    code = "cannot_start"


class Failure(PerdureError):
    pass


class OutputInvalid(Failure):
    code = "output_invalid"


class OutputTruncated(Failure):
    code = "output_truncated"


class ModelFailed(Failure):
    code = "model_failed"


class AttachmentFailed(Failure):
    code = "attachment_failed"


class StepFailed(Failure):
    code = "step_failed"


class LimitExceeded(Failure):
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


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Write a message such as `Unknown model 'fsat'. Did you mean 'fast'?`"""
    names = sorted(known)
    message = f"Unknown {what} {name[:200]!r}{explain_odd_space(name[:200])}."
    if nearest := get_close_matches(name[:200], names, n=1):
        return f"{message} Did you mean {nearest[0]!r}?"
    if 0 < len(names) <= 12:
        return f"{message} Known: {', '.join(names)}."
    return message
