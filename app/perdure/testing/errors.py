"""Failing a test from deep within an execution."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn


class HarnessError(AssertionError):
    """The test cannot go on, or a check of the harness has failed."""


on_test_failure: ContextVar[Callable[[BaseException], None] | None] = ContextVar(
    "on_test_failure", default=None
)
"""Set by the worker, because the code under test could catch an exception on its way up."""


def fail_test(error: BaseException) -> NoReturn:
    """Stop the execution that is running, and have the test's current call raise the error."""
    if report := on_test_failure.get():
        report(error)
    raise error


def refuse_unsupported(what: str) -> NoReturn:
    fail_test(HarnessError(f"perdure.testing cannot run {what}. Test that against a server."))
