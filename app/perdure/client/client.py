"""The client for asyncio."""

import logging
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeVar, overload
from uuid import uuid4

from pydantic import TypeAdapter

from perdure.client.chain import Chain, Prepared
from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.credential import TokenSource
from perdure.client.declaring import FlowBuilder, convert_fields
from perdure.client.functions import Function, LocalAction
from perdure.client.records import BulkRetry, Execution, Workflow
from perdure.client.resources import AsyncDefine, AsyncInbox, AsyncKeys
from perdure.client.revisions import AsyncRevisions
from perdure.client.runs import AsyncRun
from perdure.client.skills import AsyncSkills
from perdure.client.users import AsyncSessions, AsyncUsers
from perdure.client.worker import CONCURRENCY, DRAIN_SECONDS, ActionWorker, StopFlag
from perdure.client.workspace_records import WorkspaceName
from perdure.client.workspaces import AsyncWorkspace

DEFAULT_URL = "http://127.0.0.1:8420"
RETRIES = 10
TIMEOUT = 60.0
RETRY_BATCH = 100

logger = logging.getLogger("perdure.client")

T = TypeVar("T")
U = TypeVar("U")


class AsyncClient:
    """A client for asyncio. It reads `PERDURE_URL` and `PERDURE_API_KEY` by default."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        token: str | TokenSource | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
    ) -> None:
        """Make a client.

        `token` is a user's, in place of a key. It may be a function that fetches one, which is
        called at first and whenever the token is refused.

        `timeout` is how long the server may be silent, not how long an execution may take.
        """
        if url is None:
            url = os.environ.get("PERDURE_URL") or DEFAULT_URL
        if key is not None and token is not None:
            raise ValueError("Give a key or a token, not both.")
        if key is None:
            key = os.environ.get("PERDURE_API_KEY", "")
        if token is None and not key.strip():
            raise ValueError("Give a key, or set PERDURE_API_KEY.")
        connection = Connection(url, key if token is None else token, retries, timeout)
        self._connection = connection
        self.inbox = AsyncInbox(connection)
        self.keys = AsyncKeys(connection)
        self.define = AsyncDefine(connection)
        self.agents = AsyncRevisions(connection, "agents")
        self.flows = AsyncRevisions(connection, "flows")
        self.users = AsyncUsers(connection)
        self.sessions = AsyncSessions(connection)
        self.skills = AsyncSkills(connection)

    def agent(self, name: str | None = None) -> "AsyncRequest[Any]":
        """Begin a request to a stored agent, or with no name, to a bare model."""
        return AsyncRequest(self, drop_none({"agent": name}))

    def flow(self, flow: str | Mapping[str, Any] | FlowBuilder) -> "AsyncRequest[Any]":
        """Begin a request to a stored flow, or to one that is defined here."""
        return AsyncRequest(self, convert_fields({"flow": flow}))

    def workflow(self, name: str) -> "AsyncRequest[Any]":
        """Begin a request to a workflow, named as `name` or `name@version`."""
        return AsyncRequest(self, {"workflow": name})

    def workspace(self, name: str) -> AsyncWorkspace:
        """Return a handle on a workspace, with its files, its records and its searches."""
        return AsyncWorkspace(self._connection, name)

    @overload
    def attach(
        self, id: str, output: type[T], *, serve: Iterable[Function] = ()
    ) -> AsyncRun[T]: ...
    @overload
    def attach(
        self, id: str, output: None = None, *, serve: Iterable[Function] = ()
    ) -> AsyncRun[Any]: ...
    def attach(
        self, id: str, output: Any = None, *, serve: Iterable[Function] = ()
    ) -> AsyncRun[Any]:
        """Return a handle on an execution that was started earlier, by any process."""
        shape = None if output is None else TypeAdapter(output)
        return AsyncRun(self._connection, id, shape, map(LocalAction, serve))

    async def executions(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        flow: str | None = None,
        workflow: str | None = None,
        session: str | None = None,
        user: str | None = None,
        feedback: Literal["negative", "neutral", "positive"] | None = None,
        limit: int | None = 100,
    ) -> list[Execution]:
        """List executions, newest first."""
        query = {
            "status": status,
            "agent": agent,
            "flow": flow,
            "workflow": workflow,
            "session": session,
            "user": user,
            "feedback": feedback,
        }
        return await self._connection.collect(Execution, build_path("executions"), query, limit)

    async def retry_failed(
        self,
        *,
        error_code: str | None = None,
        agent: str | None = None,
        flow: str | None = None,
        workflow: str | None = None,
        since: datetime | None = None,
        model: str | None = None,
        in_session: bool = False,
        dry_run: bool = False,
    ) -> BulkRetry:
        """Retry every failed execution that matches and has not been retried.

        If the tenant's limits stop it, the result `is_throttled`: call it again later.
        """
        which = {"error_code": error_code, "agent": agent, "flow": flow, "workflow": workflow}
        how = {"model": model, "in_session": in_session, "dry_run": dry_run, "limit": RETRY_BATCH}
        body = drop_none(which | how | {"since": since})
        path = build_path("executions", "retry")
        parts = [await self._connection.request_record(BulkRetry, "POST", path, body)]
        while (last := parts[-1]).next_cursor and not last.is_throttled:
            rest = body | {"cursor": last.next_cursor, "until": last.until}
            parts.append(await self._connection.request_record(BulkRetry, "POST", path, rest))
        totals = {
            "matched": sum(part.matched for part in parts),
            "retried": sum(part.retried for part in parts),
            "refused": [each for part in parts for each in part.refused],
        }
        return last.model_copy(update=totals)

    async def workflows(self) -> list[Workflow]:
        """List the workflows that the server can start, by name."""
        return await self._connection.collect(Workflow, build_path("workflows"), {}, None)

    async def workspaces(self, *, limit: int | None = 100) -> list[WorkspaceName]:
        """List the workspaces that have been written to, by name."""
        return await self._connection.collect(WorkspaceName, build_path("workspaces"), {}, limit)

    async def serve(
        self,
        *functions: Function,
        concurrency: int = CONCURRENCY,
        stop: StopFlag | None = None,
        drain_seconds: float = DRAIN_SECONDS,
    ) -> None:
        """Answer the `client` actions of these names, for all of the tenant's executions.

        It goes on until `stop` is set or it is cancelled, and then gives the calls under way
        `drain_seconds` to finish. The key needs the scopes `read` and `run`.
        """
        worker = ActionWorker(self.inbox, map(LocalAction, functions), concurrency)
        await worker.run(stop, drain_seconds)

    async def send(self, /, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Call any other route, with bytes as they are and any other body as JSON.

        Only a GET is repeated once it may have arrived.
        """
        if not path.startswith("/"):
            raise ValueError(f"Give a path such as /v1/skills, not {path!r}.")
        is_read = method.upper() == "GET"
        sent: dict[str, Any] = {"content" if isinstance(body, bytes) else "body": body}
        return await self._connection.send(method, path, **sent, query=query, repeatable=is_read)

    async def close(self) -> None:
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _start(self, request: Prepared, idempotency_key: str | None) -> AsyncRun[Any]:
        for name, definition in request.definitions.items():
            await self.define.action(name, **definition)
        key = uuid4().hex if idempotency_key is None else idempotency_key
        execution = await self._connection.request_record(
            Execution, "POST", build_path("executions"), request.body, idempotency_key=key
        )
        for warning in execution.warnings:
            logger.warning("%s: %s", execution.id, warning)
        return AsyncRun(self._connection, execution.id, request.shape, request.served)


class AsyncRequest(Chain, Generic[T]):
    """A request that is being built."""

    def __init__(self, client: AsyncClient, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self._client = client

    @overload
    def output(self, shape: type[U], **options: Any) -> "AsyncRequest[U]": ...
    @overload
    def output(self, shape: dict[str, Any], **options: Any) -> "AsyncRequest[dict[str, Any]]": ...
    def output(self, shape: Any, **options: Any) -> "AsyncRequest[Any]":
        """Declare the output, as a type that Pydantic knows or in the `fields` shorthand."""
        return self._set_output(shape, options)

    async def start(self, idempotency_key: str | None = None) -> AsyncRun[T]:
        """Start the execution, and return a handle on it."""
        return await self._client._start(self._prepare(), idempotency_key)

    async def run(self, timeout: float | None = None) -> T:
        """Start the execution, and wait for its result."""
        return await (await self.start()).result(timeout)
