"""End users, and their sessions."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.records import DeletedUser, Memory, Session, Token, Turn, User


@dataclass(frozen=True)
class AsyncUsers:
    """The end users: their tokens, limits and memories."""

    _connection: Connection

    async def token(
        self,
        user: str,
        agents: Sequence[str],
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        expires_in: float | None = None,
    ) -> str:
        """Make a token with which a browser starts those agents as that user."""
        body = {"agents": agents, "context": context, "secrets": secrets, "expires_in": expires_in}
        path = build_path("users", user, "tokens")
        return (await self._connection.request_record(Token, "POST", path, drop_none(body))).token

    async def get(self, user: str) -> User:
        """Return a user's limits, and how near the user is to them."""
        return await self._connection.request_record(User, "GET", build_path("users", user))

    async def set_limits(self, /, user: str, **limits: float | None) -> User:
        """Replace a user's limits. The user `*` stands for all who have none of their own."""
        path = build_path("users", user, "limits")
        return await self._connection.request_record(User, "PUT", path, limits)

    async def drop_limits(self, user: str) -> User:
        """Give a user the limits of `*` again."""
        path = build_path("users", user, "limits")
        return await self._connection.request_record(User, "DELETE", path)

    async def memories(self, user: str, *, limit: int | None = 100) -> list[Memory]:
        """List what is remembered of a user, newest first."""
        path = build_path("users", user, "memories")
        return await self._connection.collect(Memory, path, {}, limit)

    async def delete_memory(self, user: str, id: str) -> Memory:
        path = build_path("users", user, "memories", id)
        return await self._connection.request_record(Memory, "DELETE", path)

    async def delete(self, user: str) -> DeletedUser:
        """Erase a user's tokens, schedules, executions, sessions and memories."""
        path = build_path("users", user)
        return await self._connection.request_record(DeletedUser, "DELETE", path)


@dataclass(frozen=True)
class AsyncSessions:
    """The sessions. With a key, `user` says whose are meant. A user's token means its own."""

    _connection: Connection

    async def get(self, name: str, *, user: str | None = None) -> Session:
        path = build_path("sessions", name)
        return await self._connection.request_record(Session, "GET", path, query={"user": user})

    async def put(self, /, name: str, *, user: str | None = None, **change: Any) -> Session:
        """Set a session's `title` or `metadata`, or seed its `history`. It is made if need be."""
        return await self._connection.request_record(
            Session,
            "PUT",
            build_path("sessions", name),
            change,
            query={"user": user},
            repeatable=not change.get("history"),
        )

    async def turns(
        self,
        name: str,
        *,
        user: str | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        limit: int | None = 100,
    ) -> builtins.list[Turn]:
        """List a session's turns, from its oldest or backwards from its newest."""
        path = build_path("sessions", name, "turns")
        return await self._connection.collect(Turn, path, {"user": user, "order": order}, limit)

    async def memories(
        self, name: str, *, user: str | None = None, limit: int | None = 100
    ) -> builtins.list[Memory]:
        """List what is remembered in a session, newest first."""
        path = build_path("sessions", name, "memories")
        return await self._connection.collect(Memory, path, {"user": user}, limit)

    async def delete_memory(self, name: str, id: str, *, user: str | None = None) -> Memory:
        path = build_path("sessions", name, "memories", id)
        return await self._connection.request_record(Memory, "DELETE", path, query={"user": user})

    async def delete(
        self, name: str, *, user: str | None = None, executions: bool = False
    ) -> Session:
        """Delete a session's history and memories, and with `executions` those too."""
        path = build_path("sessions", name)
        query = {"user": user, "executions": executions or None}
        return await self._connection.request_record(Session, "DELETE", path, query=query)

    async def list(
        self,
        *,
        user: str | None = None,
        order: Literal["name", "recent"] = "name",
        limit: int | None = 100,
    ) -> builtins.list[Session]:
        """List sessions by name, or the most recently used first."""
        query = {"user": user, "order": order}
        return await self._connection.collect(Session, build_path("sessions"), query, limit)
