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
from perdure.runtime.workspace.names import (
    FilePath,
    Glob,
    Label,
    RecordId,
    RecordScope,
    Sha256,
    Tags,
)
from perdure.runtime.workspace.queries import Grep, Retrieve
from perdure.runtime.workspace.text import Text, read_text
from perdure.runtime.workspace.workspace import Workspace

GLOB_PAGE = 200
TIMEOUT = 120
_GUARD = "The sha256 that reading it gave. The call fails if it has changed since."


class ReadFile(StrictModel):
    path: FilePath | None = Field(None, description="Of a file.")
    id: RecordId | None = Field(None, description="Of a record.")
    offset: int = Field(0, ge=0, description="In characters.")
    chars: int = Field(20_000, ge=1, le=200_000)

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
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
    expected_sha256: Sha256 | None = Field(None, description=f"To replace a record. {_GUARD}")


class FileChange(StrictModel):
    path: FilePath
    expected_sha256: Sha256 | None = Field(None, description=_GUARD)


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
class _Call:
    workspace: Workspace
    source: Json

    async def retrieve(self, asked: Retrieve) -> Json:
        found = await self.workspace.retrieve(asked)
        return {"items": found.items, "omitted": len(found.omitted)}

    async def grep(self, asked: Grep) -> Json:
        return await self.workspace.grep(asked)

    async def glob(self, asked: ListFiles) -> Json:
        found = await self.workspace.glob(asked.pattern, asked.after or "", GLOB_PAGE + 1)
        files = [{"path": file.path, "bytes": file.bytes} for file in found[:GLOB_PAGE]]
        return {"files": files, "more": len(found) > GLOB_PAGE}

    async def read(self, asked: ReadFile) -> Json:
        shown: dict[str, Json]
        if asked.path:
            file, content = await self.workspace.read(asked.path, MAX_TEXT_BYTES)
            text = None
            shown = {"path": file.path, "sha256": file.sha256}
            if content is not None and (plain := _as_text(file.media_type, content)):
                text = plain.text
            elif file.extraction.status == "none":
                raise Invalid(f"{file.path!r} has no text to read. {file.extraction.reason}")
            else:
                text = await self.workspace.searched_text(file.path)
                shown["note"] = file.extraction.reason or "This text was extracted from the file."
        else:
            record = await self.workspace.record(asked.id or "")
            text = codec.as_text(record.content)
            shown = {"id": record.id, "sha256": record.sha256}
        end = asked.offset + asked.chars
        more = end if end < len(text) else None
        return shown | {"text": text[asked.offset : end], "next_offset": more}

    async def put_record(self, asked: PutRecord) -> StagedChange[Json]:
        record = read_as(NewRecord, asked.written() | {"source": self.source})
        staged = await self.workspace.stage_records(
            [(record, Precondition.of(asked.expected_sha256))]
        )

        async def commit(transaction: object) -> Json:
            [stored] = await staged(transaction)
            return {"id": stored.id, "sha256": stored.sha256, "version": stored.version}

        return commit

    async def write(self, asked: WriteFile) -> StagedChange[Json]:
        if asked.mode == "append":
            return await self._change(asked, lambda text: text + asked.content, may_create=True)
        content = Text("").saved(asked.content)
        guard = Precondition.of(asked.expected_sha256)
        return await self._stage(asked.path, content, guard)

    async def edit(self, asked: EditFile) -> StagedChange[Json]:
        change = partial(edits.replace_exactly, old=asked.old, new=asked.new, everywhere=asked.all)
        return await self._change(asked, change, may_create=False)

    async def patch(self, asked: PatchFile) -> StagedChange[Json]:
        change = partial(edits.apply_patch, diff=asked.diff)
        return await self._change(asked, change, may_create=True)

    async def _change(
        self, asked: FileChange, change: Callable[[str], str], *, may_create: bool
    ) -> StagedChange[Json]:
        """If another write comes between the reading and the commit, it is worked out again."""
        sha256, before = await self._editable(asked.path, may_create)
        if asked.expected_sha256:
            Precondition.of(asked.expected_sha256).check(asked.path, sha256)
        try:
            content = before.saved(await in_thread(partial(change, before.text)))
        except ValueError as error:
            raise Invalid(str(error)) from None
        staged = await _unless_overtaken(self._stage, asked.path, content, Precondition.of(sha256))
        return partial(_unless_overtaken, staged)

    async def _editable(self, path: str, may_create: bool) -> tuple[str | None, Text]:
        try:
            file, content = await self.workspace.read(path, MAX_TEXT_BYTES)
        except NotFound:
            if not may_create:
                raise
            return None, Text("")
        if content is None:
            raise Invalid(f"{path!r} is over {MAX_TEXT_BYTES} bytes, too large to edit.")
        text = _as_text(file.media_type, content)
        if text is None or text.saved(text.text) != content:
            raise Invalid(f"{path!r} is not text that can be edited without damaging it.")
        return file.sha256, text

    async def _stage(self, path: str, content: bytes, guard: Precondition) -> StagedChange[Json]:
        staged = await self.workspace.stage_file(path, content, guard, self.source)

        async def commit(transaction: object) -> Json:
            file = await staged(transaction)
            return file.model_dump(include={"path", "sha256", "bytes", "version"})

        return commit


def _as_text(media_type: str, content: bytes) -> Text | None:
    if content.startswith(b"%PDF-"):  # which can be all ASCII
        return None
    return read_text(content, media_type.partition("charset=")[2])


@dataclass(frozen=True)
class _BuiltIn:
    do: Callable[[_Call, Any], Awaitable[Json]]
    arguments: type[StrictModel]
    effect: Effect
    description: str

    def action(self) -> Action:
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
            call = _Call(context.action_context.workspace, context.action_context.source)
            result = await self.do(call, read_as(self.arguments, arguments))
        except Refusal as refusal:
            raise ActionFailed(refusal.message) from None
        except Unavailable as error:
            raise NotSent(error.message) from None
        if self.effect == "read":
            return codec.loads(codec.encode(result))
        context.action_context.changes.append(partial(_refusing, result))
        return {}


_BUILT_IN = {
    "workspace_retrieve": _BuiltIn(
        _Call.retrieve, Retrieve, "read", "Find the passages that are most relevant to a query."
    ),
    "workspace_grep": _BuiltIn(
        _Call.grep, Grep, "read", "Find the lines of records and files that hold a pattern."
    ),
    "workspace_glob": _BuiltIn(_Call.glob, ListFiles, "read", "List files by their paths."),
    "workspace_read": _BuiltIn(
        _Call.read, ReadFile, "read", "Read a file or a record as text, and learn its sha256."
    ),
    "workspace_put_record": _BuiltIn(_Call.put_record, PutRecord, "write", "Store a record."),
    "workspace_write": _BuiltIn(
        _Call.write,
        WriteFile,
        "write",
        "Write a text file, or append to it. Replacing one that exists takes its expected_sha256.",
    ),
    "workspace_edit": _BuiltIn(
        _Call.edit, EditFile, "write", "Replace an exact text, which must occur once, in a file."
    ),
    "workspace_patch": _BuiltIn(
        _Call.patch,
        PatchFile,
        "write",
        "Apply a unified diff to one file: all of its hunks, or none.",
    ),
}
WORKSPACE_ACTIONS = {name: built_in.action() for name, built_in in _BUILT_IN.items()}


async def _unless_overtaken(work: Callable[..., Awaitable[Json]], *arguments: object) -> Json:
    try:
        return await work(*arguments)
    except Stale:
        raise StaleChanges from None


async def _refusing(staged: StagedChange[Json], transaction: object) -> Json:
    try:
        return await staged(transaction)
    except Refusal as refusal:
        raise ActionFailed(refusal.message) from None
