"""The actions with which an agent uses its execution's workspace."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound, Refusal, Stale, Unavailable
from perdure.core.models import StrictModel, read_as
from perdure.core.records import Effect
from perdure.core.schemas.validation import schema_for_model
from perdure.core.text import Text, read_text
from perdure.core.threads import in_thread
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    ActionSpec,
    CallContext,
    NotSent,
    StaleChanges,
)
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace import edits
from perdure.runtime.workspace.contents import MAX_TEXT_BYTES, NewRecord, Precondition
from perdure.runtime.workspace.formats import choose_format
from perdure.runtime.workspace.names import (
    FilePath,
    Glob,
    Label,
    RecordId,
    RecordScope,
    Sha256,
    Tags,
)
from perdure.runtime.workspace.queries import FOR_DISPLAY, Grep, Retrieve
from perdure.runtime.workspace.workspace import Workspace

GLOB_PAGE = 200
TIMEOUT = 120
_EXPECTED_SHA256 = "The sha256 that reading it gave. The call fails if it has changed since."


# The models of arguments have no docstrings, which would become part of the tools' schemas.
class ReadFile(StrictModel):
    path: FilePath | None = Field(None, description="Of a file.")
    id: RecordId | None = Field(None, description="Of a record.")
    offset: int = Field(0, ge=0, description="In characters.")
    chars: int = Field(20_000, ge=1, le=200_000)

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        if (self.path is None) == (self.id is None):
            raise ValueError("give either path or id")
        return self


class ListFiles(StrictModel):
    pattern: Glob = "**"
    after: FilePath | None = Field(None, description="The last path of the page before.")


class PutRecord(StrictModel):
    collection: Label
    content: Json = Field(description="Text, or any JSON.")
    kind: Label | None = None
    tags: Tags = Field(default_factory=list)
    scope: RecordScope = Field(default_factory=dict)
    id: RecordId | None = None
    expected_sha256: Sha256 | None = Field(
        None, description=f"To replace a record. {_EXPECTED_SHA256}"
    )


class FileChange(StrictModel):
    path: FilePath
    expected_sha256: Sha256 | None = Field(None, description=_EXPECTED_SHA256)


class WriteFile(FileChange):
    content: str
    mode: Literal["replace", "append"] = "replace"


class EditFile(FileChange):
    old: str = Field(min_length=1)
    new: str
    all: bool = Field(False, description="Replace every occurrence.")


class PatchFile(FileChange):
    diff: str = Field(min_length=1)


@dataclass(frozen=True)
class _WorkspaceCall:
    """The workspace actions, bound to one call. Those that write return a change to commit."""

    workspace: Workspace
    source: Json

    async def retrieve(self, request: Retrieve) -> Json:
        found = await self.workspace.retrieve(request)
        items = [item.model_dump(exclude=FOR_DISPLAY) for item in found.items]
        return {"items": items, "omitted": len(found.omitted)}

    async def grep(self, request: Grep) -> Json:
        return await self.workspace.grep(request)

    async def glob(self, request: ListFiles) -> Json:
        found = await self.workspace.glob(request.pattern, request.after or "", GLOB_PAGE + 1)
        files = [{"path": file.path, "bytes": file.bytes} for file in found[:GLOB_PAGE]]
        return {"files": files, "more": len(found) > GLOB_PAGE}

    async def read(self, request: ReadFile) -> Json:
        result: dict[str, Json]
        if request.path:
            file, content = await self.workspace.read(request.path, MAX_TEXT_BYTES)
            result = {"path": file.path, "sha256": file.sha256}
            is_source = content is not None and choose_format(
                file.path, file.media_type, content
            ) in (None, "html")
            if is_source and (plain := await _read_as_text(file.media_type, content or b"")):
                text = plain.text
            elif file.extraction.status == "none":
                raise Invalid(f"{file.path!r} has no text to read. {file.extraction.reason}")
            else:
                text = await self.workspace.searched_text(file.path)
                result["note"] = file.extraction.reason or "This text was extracted from the file."
        else:
            record = await self.workspace.record(request.id or "")
            text = codec.as_text(record.content)
            result = {"id": record.id, "sha256": record.sha256}
        end = request.offset + request.chars
        more = end if end < len(text) else None
        return result | {"text": text[request.offset : end], "next_offset": more}

    async def put_record(self, request: PutRecord) -> StagedChange[Json]:
        record = read_as(NewRecord, request.written() | {"source": self.source})
        staged = await self.workspace.stage_records(
            [(record, Precondition.of(request.expected_sha256))]
        )

        async def commit(transaction: object) -> Json:
            [stored] = await staged(transaction)
            return {"id": stored.id, "sha256": stored.sha256, "version": stored.version}

        return commit

    async def write(self, request: WriteFile) -> StagedChange[Json]:
        if request.mode == "append":
            return await self._change(request, lambda text: text + request.content, may_create=True)
        content = Text("").encode_like(request.content)
        precondition = Precondition.of(request.expected_sha256)
        return await self._stage(request.path, content, precondition)

    async def edit(self, request: EditFile) -> StagedChange[Json]:
        change = partial(
            edits.replace_exactly, old=request.old, new=request.new, everywhere=request.all
        )
        return await self._change(request, change, may_create=False)

    async def patch(self, request: PatchFile) -> StagedChange[Json]:
        change = partial(edits.apply_patch, diff=request.diff)
        return await self._change(request, change, may_create=True)

    async def _change(
        self, request: FileChange, change: Callable[[str], str], *, may_create: bool
    ) -> StagedChange[Json]:
        """Stage an edit of a file.

        If another write comes between the reading and the commit, it is worked out again.
        """
        sha256, before = await self._read_for_editing(request.path, may_create)
        if request.expected_sha256:
            Precondition.of(request.expected_sha256).check(request.path, sha256)
        try:
            content = before.encode_like(await in_thread(partial(change, before.text)))
        except ValueError as error:
            raise Invalid(str(error)) from None
        staged = await _raise_if_stale(self._stage, request.path, content, Precondition.of(sha256))
        return partial(_raise_if_stale, staged)

    async def _read_for_editing(self, path: str, may_create: bool) -> tuple[str | None, Text]:
        try:
            file, content = await self.workspace.read(path, MAX_TEXT_BYTES)
        except NotFound:
            if not may_create:
                raise
            return None, Text("")
        if content is None:
            raise Invalid(f"{path!r} is over {MAX_TEXT_BYTES} bytes, too large to edit.")
        text = await _read_as_text(file.media_type, content)
        if text is None or text.encode_like(text.text) != content:
            raise Invalid(f"{path!r} is not text that can be edited without damaging it.")
        return file.sha256, text

    async def _stage(
        self, path: str, content: bytes, precondition: Precondition
    ) -> StagedChange[Json]:
        staged = await self.workspace.stage_file(path, content, precondition, self.source)

        async def commit(transaction: object) -> Json:
            file = await staged(transaction)
            return file.model_dump(include={"path", "sha256", "bytes", "version"})

        return commit


async def _read_as_text(media_type: str, content: bytes) -> Text | None:
    return await in_thread(partial(read_text, content, media_type))


@dataclass(frozen=True)
class _BuiltIn:
    method: Callable[[_WorkspaceCall, Any], Awaitable[Json]]
    arguments: type[StrictModel]
    effect: Effect
    description: str

    def build(self) -> Action:
        spec = ActionSpec(
            kind="workspace",
            description=self.description,
            parameters=schema_for_model(self.arguments),
            effect=self.effect,
            atomic=self.effect != "read",
            timeout=TIMEOUT,
            max_result_chars=None,
        )
        return Action(spec, self._invoke, is_exclusive=True)

    async def _invoke(self, arguments: dict[str, Json], context: CallContext) -> Json:
        try:
            call = _WorkspaceCall(context.action_context.workspace, context.action_context.source)
            result = await self.method(call, read_as(self.arguments, arguments))
        except Refusal as refusal:
            raise ActionFailed(refusal.message) from None
        except Unavailable as error:
            raise NotSent(error.message) from None
        if self.effect == "read":
            return codec.loads(codec.encode(result))
        context.action_context.changes.append(partial(_commit_or_fail, result))
        return {}


_BUILT_IN = {
    "workspace_retrieve": _BuiltIn(
        _WorkspaceCall.retrieve,
        Retrieve,
        "read",
        "Find the passages that are most relevant to a query.",
    ),
    "workspace_grep": _BuiltIn(
        _WorkspaceCall.grep,
        Grep,
        "read",
        "Find the lines of records and files that hold a pattern.",
    ),
    "workspace_glob": _BuiltIn(
        _WorkspaceCall.glob, ListFiles, "read", "List files by their paths."
    ),
    "workspace_read": _BuiltIn(
        _WorkspaceCall.read,
        ReadFile,
        "read",
        "Read a file or a record as text, and learn its sha256.",
    ),
    "workspace_put_record": _BuiltIn(
        _WorkspaceCall.put_record, PutRecord, "write", "Store a record."
    ),
    "workspace_write": _BuiltIn(
        _WorkspaceCall.write,
        WriteFile,
        "write",
        "Write a text file, or append to it. Replacing one that exists takes its expected_sha256.",
    ),
    "workspace_edit": _BuiltIn(
        _WorkspaceCall.edit,
        EditFile,
        "write",
        "Replace an exact text, which must occur once, in a file.",
    ),
    "workspace_patch": _BuiltIn(
        _WorkspaceCall.patch,
        PatchFile,
        "write",
        "Apply a unified diff to one file: all of its hunks, or none.",
    ),
}
WORKSPACE_ACTIONS = {name: built_in.build() for name, built_in in _BUILT_IN.items()}


async def _raise_if_stale(operation: Callable[..., Awaitable[Json]], *arguments: object) -> Json:
    try:
        return await operation(*arguments)
    except Stale:
        raise StaleChanges from None


async def _commit_or_fail(staged: StagedChange[Json], transaction: object) -> Json:
    try:
        return await staged(transaction)
    except Refusal as refusal:
        raise ActionFailed(refusal.message) from None
