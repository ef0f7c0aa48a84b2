"""Links and pins."""

from dataclasses import dataclass

from perdure.core.errors import Invalid, NotFound
from perdure.db.database import Connection
from perdure.engine.store import executions, steps
from perdure.features.deletion import store as deletion_store
from perdure.features.workspaces.links import Link, NewLink, NewPin, Pin, Thing
from perdure.features.workspaces.service.handle import WorkspaceHandle
from perdure.features.workspaces.store import coordination, documents, links
from perdure.features.workspaces.store.workspaces import WorkspaceRow


@dataclass(frozen=True)
class Relations:
    site: WorkspaceHandle

    async def link(self, new: NewLink) -> Link:
        async with self.site.writing(make=True) as (connection, workspace):
            await _require(connection, workspace, "source", new.source)
            await _require(connection, workspace, "target", new.target)
            await links.put(connection, workspace, link := new.made())
        return link

    async def links(self, equal: dict[str, str], after: str, limit: int) -> list[Link]:
        async with self.site.reading() as (connection, workspace):
            return await links.search(connection, workspace, equal, after, limit)

    async def unlink(self, id: str) -> Link:
        async with self.site.writing(make=False) as (connection, workspace):
            if link := await links.delete(connection, workspace, id):
                return link
        raise NotFound(f"There is no link {id}.")

    async def pin(self, new: NewPin) -> Pin:
        async def commit(connection: Connection) -> Pin:
            # Or a deletion that has just found no pin could take what this one is to keep.
            await deletion_store.lock(
                connection, [self.site.name, new.target.execution_id or new.target.id]
            )
            workspace = await self.site.lock(connection, make=True)
            await _require(connection, workspace, "target", new.target)
            await links.pin(connection, workspace, pin := new.made())
            return pin

        return await self.site.commit(commit)

    async def pins(self, after: str, limit: int) -> list[Pin]:
        async with self.site.reading() as (connection, workspace):
            return await links.pins(connection, workspace, after, limit)

    async def unpin(self, id: str) -> Pin:
        async with self.site.writing(make=False) as (connection, workspace):
            if pin := await links.unpin(connection, workspace, id):
                return pin
        raise NotFound(f"There is no pin {id}.")


async def _require(
    connection: Connection, workspace: WorkspaceRow, place: str, thing: Thing
) -> None:
    if not await _exists(connection, workspace, thing):
        raise Invalid(f"{place}: there is no {thing.type} {thing.id!r}.", code="unknown_target")


async def _exists(connection: Connection, workspace: WorkspaceRow, thing: Thing) -> bool:
    if thing.type == "record" or thing.type == "file":
        return bool(await documents.named(connection, workspace, thing.type, [thing.id]))
    if thing.type == "checkpoint":
        return bool(await coordination.checkpoint(connection, workspace, thing.id))
    execution = await executions.find(connection, workspace.tenant, thing.execution_id or thing.id)
    if execution and thing.type == "action_call":
        return thing.id in {
            call.id for call in await steps.action_records(connection, execution["id"])
        }
    return bool(execution)
