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
    """One workspace's checkpoints."""

    handle: WorkspaceHandle

    async def save(self, name: str, new: NewCheckpoint) -> Checkpoint:
        async with self.handle.for_writing(make=True) as (connection, workspace):
            if new.lease:
                await _require_held(connection, workspace, new.lease.name, new.lease.token)
            earlier = await stored.find_checkpoint(connection, workspace, name)
            version = earlier.version if earlier else 0
            scope = earlier.scope if earlier else {}
            if new.expected_version not in (None, version):
                message = f"{name!r} is at version {version}, not {new.expected_version}."
                raise Conflict(message, code="version_conflict")
            scope = scope if new.scope is None else new.scope
            return await stored.save_checkpoint(connection, workspace, name, new.state, scope)

    async def get(self, name: str) -> Checkpoint:
        async with self.handle.for_reading() as (connection, workspace):
            return await _require_checkpoint(connection, workspace, name)

    async def search(self, after: str, limit: int) -> list[Checkpoint]:
        async with self.handle.for_reading() as (connection, workspace):
            return await stored.list_checkpoints(connection, workspace, after, limit)

    async def delete(self, name: str) -> Checkpoint:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            checkpoint = await _require_checkpoint(connection, workspace, name)
            await require_unpinned(connection, workspace, f"checkpoint:{name}")
            await _delete(connection, workspace, [name])
        return checkpoint

    async def prune(self, scope: dict[str, str], *, dry_run: bool) -> tuple[int, int]:
        """Delete those in a scope. Return how many it deleted, and how many were pinned."""
        async with self.handle.for_writing(make=False) as (connection, workspace):
            names = await stored.list_checkpoints_in_scope(connection, workspace, scope)
            pinned = await links.find_pinned(
                connection, workspace, [f"checkpoint:{n}" for n in names]
            )
            unpinned = [name for name in names if f"checkpoint:{name}" not in pinned]
            if not dry_run:
                await _delete(connection, workspace, unpinned)
        return len(unpinned), len(pinned)


@dataclass(frozen=True)
class Leases:
    """One workspace's leases."""

    handle: WorkspaceHandle

    async def claim(self, name: str, claim: LeaseClaim) -> GrantedLease:
        """Claim a lease.

        Its owner may claim it again, in case the answer was lost. That ends the old token.
        """
        token = f"pl_{secrets.token_urlsafe(24)}"
        async with self.handle.for_writing(make=True) as (connection, workspace):
            live = await stored.find_live_lease(connection, workspace, name)
            if live and live[0].owner != claim.owner:
                message = f"{live[0].owner!r} holds {name!r} until {live[0].expires_at:%FT%TZ}."
                raise Conflict(message, code="lease_held")
            await stored.grant(connection, workspace, name, claim.owner, _hash_token(token))
            lease = await stored.extend(connection, workspace, name, claim.seconds)
        return GrantedLease(token=token, **vars(lease))

    async def renew(self, name: str, token: str, seconds: float) -> Lease:
        """Extend a lease. Zero seconds release it."""
        async with self.handle.for_writing(make=False) as (connection, workspace):
            await _require_held(connection, workspace, name, token)
            return await stored.extend(connection, workspace, name, seconds)

    async def get(self, name: str) -> Lease:
        async with self.handle.for_reading() as (connection, workspace):
            if live := await stored.find_live_lease(connection, workspace, name):
                return live[0]
        raise NotFound(f"Nobody holds {name!r}.")


async def _require_checkpoint(
    connection: Connection, workspace: WorkspaceRow, name: str
) -> Checkpoint:
    if checkpoint := await stored.find_checkpoint(connection, workspace, name):
        return checkpoint
    raise NotFound(f"There is no checkpoint {name!r}.")


async def _delete(connection: Connection, workspace: WorkspaceRow, names: list[str]) -> None:
    await stored.delete_checkpoints(connection, workspace, names)
    await links.delete_touching(connection, workspace, [f"checkpoint:{name}" for name in names])


async def _require_held(
    connection: Connection, workspace: WorkspaceRow, name: str, token: str
) -> None:
    live = await stored.find_live_lease(connection, workspace, name)
    if not live or not hmac.compare_digest(live[1], _hash_token(token)):
        raise Conflict(f"That token does not hold {name!r}, or no longer does.", code="lease_lost")


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
