"""What a workflow journals so that its function can be replayed. A stored format.

Under the workflow's prefix:

    @log/N          the Nth input, with the steps that the code then started and cancelled
    NAME/K          the Kth step of that name; under `@item/I` within the Ith item of a map
    NAME/K/@undo    the call that undid it
    @pins/HASH      the definitions that a step needed, as they were when one first did
"""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from perdure.core.codec import Json

PREFIX = "workflow"
MAX_HISTORY_BYTES = 64 << 20
InputKind = Literal["start", "done", "failed", "asking", "signal", "seal", "stop"]
Ending = Literal["completed", "failed", "continued"]


class WorkflowInput(BaseModel):
    """One thing that happens to a workflow."""

    model_config = ConfigDict(extra="forbid")

    kind: InputKind
    name: str = ""
    """Of the step, without the workflow's prefix, or of the signal."""
    value: Json = None
    """A Start, a result, an Error, or a signal's value."""


class WorkflowStart(BaseModel):
    input: Json
    seed: str
    """Of `ctx.random()`."""
    version: int | None = None
    signals: list[tuple[str, Json]] = Field(default_factory=list)
    """Those that came before `continue_as_new`, and that nothing took."""
    is_sealed: bool = False


class Activation(WorkflowInput):
    """An input, and what the code did before it had to wait again."""

    at: float
    """The POSIX time that the code saw."""
    started: dict[str, str] = Field(default_factory=dict)
    """Each step's fingerprint."""
    cancelled: list[str] = Field(default_factory=list)
    defaults: dict[str, list[Json]] = Field(default_factory=dict)
    """What `default_factory` gave to the fields of the values that the code was handed."""
    ending: Ending | None = None
    cause: str | None = None
    """The step whose failure ended the workflow."""


def log_name(prefix: str, number: int) -> str:
    return f"{prefix}/@log/{number}"


class Generation(BaseModel):
    """The part of a workflow's run from its start, or from a `continue_as_new`, to the next."""

    version: int
    """Its number, from 1."""
    start: WorkflowStart

    @property
    def prefix(self) -> str:
        return self.make_prefix(self.version)

    @staticmethod
    def make_prefix(number: int) -> str:
        return PREFIX if number == 1 else f"{PREFIX}/@{number}"


def find_generation(entry: str) -> int:
    """Return the number of the generation that an entry is of, or 0 if it is of none."""
    found = re.match(rf"{PREFIX}(?:/@([0-9]+))?(?:/|$)", entry)
    return int(found[1] or 1) if found else 0
