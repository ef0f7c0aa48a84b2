"""What a fork is given of its original's workspace."""

from collections.abc import AsyncIterator, Container
from dataclasses import dataclass

from perdure.core.codec import Json
from perdure.features.workspaces.service.files import LATEST, Upload
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.runtime.actions.artifacts import get_artifact_folder
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import NewRecord, Precondition, WorkspaceFile
from perdure.runtime.workspace.queries import Filters

PAGE = 100


@dataclass(frozen=True)
class WorkspaceCopy:
    """The copying of files and records from an execution's workspace to its fork's."""

    source: OpenWorkspace
    target: OpenWorkspace
    original: str
    fork: str
    dropped: Container[str]
    """The ids of the action calls whose writes are left out."""

    async def stage(self) -> list[StagedChange[object]]:
        """Stage all of a private workspace, or only the artifacts in a named one."""
        is_shared = self.source.handle.name == self.target.handle.name
        only = Filters(folder=get_artifact_folder(self.original).rstrip("/") if is_shared else None)
        staged: list[StagedChange[object]] = []
        after = ""
        while files := await self.source.files.search(only, None, after, PAGE):
            staged += filter(None, [await self._stage_file(file) for file in files])
            after = files[-1].path
        if not is_shared:
            records = [record async for record in self._read_kept_records()]
            # One at a time, since each may be as large as one write can be.
            staged += [
                await self.target.records.stage([(r, Precondition())]) for r in reversed(records)
            ]
        return staged

    async def _stage_file(self, file: WorkspaceFile) -> StagedChange[object] | None:
        """Stage a file's latest version that no dropped call wrote."""
        files = self.source.files
        versions = await files.list_versions(file.path, None, LATEST)
        version = next((v for v in versions if self._is_kept(v.source)), None)
        if version is None:
            return None
        _, _, blob = await files.open(file.path, version.version)
        is_artifact = file.path.startswith(get_artifact_folder(self.original))
        upload = Upload(
            path=file.path.replace(
                get_artifact_folder(self.original), get_artifact_folder(self.fork)
            ),
            chunks=files.download(blob, 0, version.bytes),
            guard=Precondition(),
            media_type=version.media_type,
            source=version.source,
            tags=file.tags,
            scope=file.scope | ({"execution": self.fork} if is_artifact else {}),
        )
        return await self.target.files.stage(upload)

    async def _read_kept_records(self) -> AsyncIterator[NewRecord]:
        """Yield the records that no dropped call wrote, newest first."""
        before = None
        while page := await self.source.records.search(Filters(), before, PAGE):
            for _, record in page:
                if self._is_kept(record.source):
                    yield NewRecord(**record.model_dump(include=set(NewRecord.model_fields)))
            before = page[-1][0]

    def _is_kept(self, source: Json) -> bool:
        call = source.get("action_call") if isinstance(source, dict) else None
        return not (isinstance(call, str) and call in self.dropped)
