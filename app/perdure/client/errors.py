"""What the client raises.

ClientError
├── Unreachable             no answer, after every retry
├── TimedOut                the execution goes on; also a TimeoutError
├── Refused                 the server answered with a problem
├── CopyFailed              some of a folder's files were not copied; in `folders.py`
└── ExecutionFailed         a result was asked of an execution that has none
    └── ExecutionCancelled
"""

from typing import Any

from perdure.client.records import Execution


class ClientError(Exception):
    """The base of the client's errors, each with a stable `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        """Tell pickle how to rebuild it.

        Pickle would otherwise call the constructor with the message alone.
        """
        return _rebuild, (type(self), self.args), vars(self)


def _rebuild(kind: type[ClientError], arguments: tuple[object, ...]) -> ClientError:
    error = kind.__new__(kind)
    error.args = arguments
    return error


class Unreachable(ClientError):
    """No answer came, so the request may or may not have arrived."""


class TimedOut(ClientError, TimeoutError):
    """The wait for an execution ran out. The execution goes on."""

    def __init__(self, execution_id: str, seconds: float | None) -> None:
        super().__init__("timed_out", f"{execution_id} is still going after {seconds} s.")
        self.execution_id = execution_id


class Refused(ClientError):
    """The server answered with a problem, whose HTTP status is `status`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(code, message)
        self.status = status


class ExecutionFailed(ClientError):
    """A result was asked of an execution that has none."""

    def __init__(self, execution: Execution) -> None:
        if error := execution.error:
            super().__init__(error.code, error.message)
        else:
            super().__init__(execution.status, f"{execution.id} was {execution.status}.")
        self.execution = execution


class ExecutionCancelled(ExecutionFailed):
    """A result was asked of an execution that was cancelled."""


class ActionFailed(Exception):
    """For a served function to raise: it did not take effect, and the model is told why."""
