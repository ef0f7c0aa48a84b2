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
    """One workspace's links and pins."""

    handle: WorkspaceHandle

    async def link(self, new: NewLink) -> Link:
        async with self.handle.for_writing(make=True) as (connection, workspace):
            await _require(connection, workspace, "source", new.source)
            await _require(connection, workspace, "target", new.target)
            link = new.build()
            await links.put(connection, workspace, link)
        return link

    async def list_links(self, equal: dict[str, str], after: str, limit: int) -> list[Link]:
        async with self.handle.for_reading() as (connection, workspace):
            return await links.search(connection, workspace, equal, after, limit)

    async def unlink(self, id: str) -> Link:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            if link := await links.delete(connection, workspace, id):
                return link
        raise NotFound(f"There is no link {id}.")

    async def pin(self, new: NewPin) -> Pin:
        async def commit(connection: Connection) -> Pin:
            # Or a deletion that has just found no pin could take what this one is to keep.
            await deletion_store.lock(
                connection, [self.handle.name, new.target.execution_id or new.target.id]
            )
            workspace = await self.handle.lock(connection, make=True)
            await _require(connection, workspace, "target", new.target)
            pin = new.build()
            await links.pin(connection, workspace, pin)
            return pin

        return await self.handle.commit(commit)

    async def list_pins(self, after: str, limit: int) -> list[Pin]:
        async with self.handle.for_reading() as (connection, workspace):
            return await links.list_pins(connection, workspace, after, limit)

    async def unpin(self, id: str) -> Pin:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            if pin := await links.unpin(connection, workspace, id):
                return pin
        raise NotFound(f"There is no pin {id}.")


async def _require(
    connection: Connection, workspace: WorkspaceRow, field: str, thing: Thing
) -> None:
    if not await _exists(connection, workspace, thing):
        raise Invalid(f"{field}: there is no {thing.type} {thing.id!r}.", code="unknown_target")


async def _exists(connection: Connection, workspace: WorkspaceRow, thing: Thing) -> bool:
    if thing.type == "record" or thing.type == "file":
        return bool(await documents.find_by_names(connection, workspace, thing.type, [thing.id]))
    if thing.type == "checkpoint":
        return bool(await coordination.find_checkpoint(connection, workspace, thing.id))
    execution = await executions.find(connection, workspace.tenant, thing.execution_id or thing.id)
    if execution and thing.type == "action_call":
        return thing.id in {
            call.id for call in await steps.read_action_records(connection, execution["id"])
        }
    return bool(execution)
