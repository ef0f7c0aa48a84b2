"""The file of cases."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from perdure.core.codec import Json
from perdure.core.documents import read_document
from perdure.core.errors import Invalid, StartupError
from perdure.core.expressions.evaluation import check_condition
from perdure.core.models import StrictModel, TextOr, read_as
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.workspace.names import FilePath, check_path

CaseCheck = Annotated[
    str, AfterValidator(partial(check_condition, known=["text", "data", "task", "files", "calls"]))
]


Verdict = Literal["approve", "deny"]


class Denial(StrictModel):
    deny: str = Field(description="The reason, which the run is told.")


Decision = TextOr[Verdict, Denial]
Decisions = Annotated[
    list[Decision],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
]
"""One for each approval in turn. The last one also decides any that follow."""


def _spell_out_approvals(given: Json) -> Json:
    return {"*": given} if given and not isinstance(given, dict) else given or {}


class CaseSignal(StrictModel):
    name: str
    value: Json = None


class CallResponse(StrictModel):
    """What an action answers, in place of being called."""

    action: str
    arguments: Json = Field(None, description="A call with these gets this one before any other.")
    result: Json = None
    error: str | None = None


class EvalCase(StrictModel):
    """One request, its files, and what must hold of its result."""

    name: str
    request: ExecutionRequest
    folder: str | None = Field(None, description="Its files start out in the workspace.")
    files: dict[FilePath, str] = Field(default_factory=dict, description="And so do these texts.")
    # A key whose entries were deleted is null, and must not bring the real actions back.
    responses: Annotated[list[CallResponse] | None, BeforeValidator(lambda given: given or [])] = (
        Field(None, description="If set, no action is called.")
    )
    approvals: Annotated[dict[str, Decisions], BeforeValidator(_spell_out_approvals)] = Field(
        default_factory=dict, description="By action, or `*`."
    )
    answers: list[Json] = Field(default_factory=list, description="To its questions, in order.")
    signals: list[CaseSignal] = Field(default_factory=list, description="Sent when it waits.")
    possible: bool = Field(True, description="If not, a run passes only if it is not accepted.")
    expect: list[CaseCheck] = Field(default_factory=list)
    expect_calls: dict[str, list[dict[str, Json]]] = Field(
        default_factory=dict, description="For each action: all its calls, by some arguments each."
    )

    def read_files(self, base: Path) -> dict[str, bytes]:
        """Return the files that the workspace starts with. Raises StartupError."""
        found: dict[str, bytes] = {}
        if self.folder is not None:
            folder = base / self.folder
            if not folder.is_dir():
                raise StartupError(f"The case {self.name!r}: {folder} is not a folder.")
            try:
                paths = sorted(path for path in folder.rglob("*") if path.is_file())
                found = {
                    check_path(p.relative_to(folder).as_posix()): p.read_bytes() for p in paths
                }
            except (OSError, ValueError) as error:
                raise StartupError(f"The case {self.name!r}: {error}.") from None
        return found | {path: text.encode(errors="replace") for path, text in self.files.items()}


class EvalFile(StrictModel):
    cases: list[EvalCase] = Field(min_length=1)


def read_cases(path: Path) -> list[EvalCase]:
    try:
        return read_as(EvalFile, read_document(path.read_bytes())).cases
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, Invalid) as error:
        raise StartupError(f"{path}: {error}") from None
