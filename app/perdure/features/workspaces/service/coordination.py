"""Checkpoints with compare-and-set, and leases."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass

from perdure.core.errors import Conflict, NotFound
from perdure.db.database import Connection
from perdure.features.workspaces.coordination import (
    Checkpoint,
    GrantedLease,
    Lease,
    LeaseClaim,
    NewCheckpoint,
)
from perdure.features.workspaces.service.handle import WorkspaceHandle, require_unpinned
from perdure.features.workspaces.store import coordination as stored
from perdure.features.workspaces.store import links
from perdure.features.workspaces.store.workspaces import WorkspaceRow


@dataclass(frozen=True)
class Checkpoints:
    site: WorkspaceHandle

    async def save(self, name: str, new: NewCheckpoint) -> Checkpoint:
        async with self.site.writing(make=True) as (connection, workspace):
            if new.lease:
                await _require_held(connection, workspace, new.lease.name, new.lease.token)
            earlier = await stored.checkpoint(connection, workspace, name)
            version, scope = (earlier.version, earlier.scope) if earlier else (0, {})
            if new.expected_version not in (None, version):
                message = f"{name!r} is at version {version}, not {new.expected_version}."
                raise Conflict(message, code="version_conflict")
            scope = scope if new.scope is None else new.scope
            return await stored.save_checkpoint(connection, workspace, name, new.state, scope)

    async def get(self, name: str) -> Checkpoint:
        async with self.site.reading() as (connection, workspace):
            return await _checkpoint(connection, workspace, name)

    async def search(self, after: str, limit: int) -> list[Checkpoint]:
        async with self.site.reading() as (connection, workspace):
            return await stored.checkpoints(connection, workspace, after, limit)

    async def delete(self, name: str) -> Checkpoint:
        async with self.site.writing(make=False) as (connection, workspace):
            checkpoint = await _checkpoint(connection, workspace, name)
            await require_unpinned(connection, workspace, f"checkpoint:{name}")
            await _delete(connection, workspace, [name])
        return checkpoint

    async def prune(self, scope: dict[str, str], *, dry_run: bool) -> tuple[int, int]:
        """How many it deleted, and how many were pinned."""
        async with self.site.writing(make=False) as (connection, workspace):
            names = await stored.checkpoints_in(connection, workspace, scope)
            kept = await links.pinned(connection, workspace, [f"checkpoint:{n}" for n in names])
            doomed = [name for name in names if f"checkpoint:{name}" not in kept]
            if not dry_run:
                await _delete(connection, workspace, doomed)
        return len(doomed), len(kept)


@dataclass(frozen=True)
class Leases:
    site: WorkspaceHandle

    async def claim(self, name: str, claim: LeaseClaim) -> GrantedLease:
        """Its owner may claim it again, in case the answer was lost. That ends the old token."""
        token = f"pl_{secrets.token_urlsafe(24)}"
        async with self.site.writing(make=True) as (connection, workspace):
            live = await stored.live_lease(connection, workspace, name)
            if live and live[0].owner != claim.owner:
                message = f"{live[0].owner!r} holds {name!r} until {live[0].expires_at:%FT%TZ}."
                raise Conflict(message, code="lease_held")
            await stored.grant(connection, workspace, name, claim.owner, _digest(token))
            lease = await stored.extend(connection, workspace, name, claim.seconds)
        return GrantedLease(token=token, **vars(lease))

    async def renew(self, name: str, token: str, seconds: float) -> Lease:
        """For no time at all, that releases it."""
        async with self.site.writing(make=False) as (connection, workspace):
            await _require_held(connection, workspace, name, token)
            return await stored.extend(connection, workspace, name, seconds)

    async def get(self, name: str) -> Lease:
        async with self.site.reading() as (connection, workspace):
            if live := await stored.live_lease(connection, workspace, name):
                return live[0]
        raise NotFound(f"Nobody holds {name!r}.")


async def _checkpoint(connection: Connection, workspace: WorkspaceRow, name: str) -> Checkpoint:
    if checkpoint := await stored.checkpoint(connection, workspace, name):
        return checkpoint
    raise NotFound(f"There is no checkpoint {name!r}.")


async def _delete(connection: Connection, workspace: WorkspaceRow, names: list[str]) -> None:
    await stored.delete_checkpoints(connection, workspace, names)
    await links.delete_touching(connection, workspace, [f"checkpoint:{name}" for name in names])


async def _require_held(
    connection: Connection, workspace: WorkspaceRow, name: str, token: str
) -> None:
    live = await stored.live_lease(connection, workspace, name)
    if not live or not hmac.compare_digest(live[1], _digest(token)):
        raise Conflict(f"That token does not hold {name!r}, or no longer does.", code="lease_lost")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
