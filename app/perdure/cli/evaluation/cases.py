"""The file of cases."""

from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from perdure.runtime.core.declared import Declared, read_as
from perdure.runtime.core.documents import read_document
from perdure.runtime.core.errors import Invalid, StartupError
from perdure.runtime.core.expressions import check_condition
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.workspace.names import FilePath, check_path

Check = Annotated[
    str, AfterValidator(partial(check_condition, known=["text", "data", "task", "files"]))
]


class Case(Declared):
    name: str
    request: ExecutionRequest
    folder: str | None = Field(None, description="Its files start out in the workspace.")
    files: dict[FilePath, str] = Field(default_factory=dict, description="And so do these texts.")
    expect: list[Check] = Field(default_factory=list)

    def contents(self, base: Path) -> dict[str, bytes]:
        """Raises StartupError."""
        found: dict[str, bytes] = {}
        if self.folder is not None:
            if not (folder := base / self.folder).is_dir():
                raise StartupError(f"The case {self.name!r}: {folder} is not a folder.")
            try:
                paths = sorted(path for path in folder.rglob("*") if path.is_file())
                found = {
                    check_path(p.relative_to(folder).as_posix()): p.read_bytes() for p in paths
                }
            except (OSError, ValueError) as error:
                raise StartupError(f"The case {self.name!r}: {error}.") from None
        return found | {path: text.encode(errors="replace") for path, text in self.files.items()}


class Cases(Declared):
    cases: list[Case] = Field(min_length=1)


def read_cases(path: Path) -> list[Case]:
    try:
        return read_as(Cases, read_document(path.read_bytes())).cases
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, Invalid) as error:
        raise StartupError(f"{path}: {error}") from None
