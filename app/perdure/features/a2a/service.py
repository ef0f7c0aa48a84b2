"""Reading an agent's executions as A2A tasks, and keeping their push notifications."""

import base64
import re
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound
from perdure.core.models import read_as
from perdure.core.records import Execution
from perdure.core.users import make_session_key
from perdure.db.database import Database
from perdure.engine.store import executions, inbox, mailbox
from perdure.engine.store.rows import DeliveryRow
from perdure.features.a2a import store
from perdure.features.a2a.tasks import ANSWER, TaskView
from perdure.features.access.caller import Caller
from perdure.features.executions.service import require_found
from perdure.features.webhooks.service import WebhookService
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.runtime.plan import Plan
from perdure.runtime.request import Webhook

MAX_INLINE_BYTES = 1 << 20
"""Of all of a task's files together. The others are given by their URLs."""
MAX_FILES = 100
MAX_PUSH_CONFIGS = 10
_PUSHED_AT_ONCE = 100
_VAULT_CONTEXT = "@push"
_HEADER_VALUE = re.compile(r"[!-~][ -~]{0,8000}")


@dataclass(frozen=True)
class TaskQuery:
    """Which tasks to list."""

    context_id: str | None
    state: str | None
    changed_after: datetime | None
    after: tuple[datetime, str] | None
    limit: int


@dataclass(frozen=True)
class A2aService:
    """The use cases of A2A that no other protocol has."""

    database: Database
    webhooks: WebhookService
    workspaces: WorkspaceService

    async def find(self, caller: Caller, agent: str, id: str) -> Execution | None:
        """Return an execution of that agent's, if the caller started it or may read all."""
        async with self.database.connection() as connection:
            row = await executions.find(connection, caller.tenant, id)
        if row is None or row["agent"] != agent:
            return None
        is_own = row["user_id"] == caller.user.id if caller.user else row["key_id"] == caller.key_id
        may_read_all = not caller.user and caller.has_scope("read")
        return executions.as_execution(row) if is_own or may_read_all else None

    async def search(
        self, caller: Caller, agent: str, query: TaskQuery
    ) -> tuple[list[Execution], int]:
        """List the tasks that the caller may see, and count all that match."""
        user = caller.resolve_user(None)
        wanted = store.TaskFilter(
            tenant=caller.tenant,
            agent=agent,
            key_id=None if user or caller.has_scope("read") else caller.key_id,
            user=user,
            session=query.context_id and make_session_key(user, query.context_id),
            state=query.state,
            changed_after=query.changed_after,
        )
        async with self.database.connection() as connection:
            rows, total = await store.list_tasks(connection, wanted, query.after, query.limit)
        return list(map(executions.as_execution, rows)), total

    async def view(self, execution: Execution, *, is_public: bool) -> TaskView:
        async with self.database.connection() as connection:
            items = await inbox.list_for_execution(connection, execution.id)
        return TaskView(execution, is_public, [i for i in items if i.for_user or not is_public])

    async def find_target(self, id: str, message_key: str) -> str | None:
        """Return what a message to a task was taken for, if it has come before."""
        async with self.database.connection() as connection:
            target = await mailbox.find_signal_digest(connection, id, message_key)
        return None if target is None else target.decode()

    async def keep_target(self, id: str, message_key: str, target: str) -> str:
        """Record what a message is taken for. If it came twice at once, the first target holds."""
        async with self.database.transaction() as connection:
            row = require_found(await executions.lock(connection, id), id)
            if earlier := await mailbox.find_signal_digest(connection, id, message_key):
                return earlier.decode()
            await mailbox.save_signal_digest(connection, row, message_key, target.encode())
        return target

    async def read_history(self, view: TaskView, length: int | None) -> list[Json]:
        """Return so many of the latest messages, or all."""
        if length == 0:
            return []
        async with self.database.connection() as connection:
            plan = Plan.decode(await executions.read_plan(connection, view.execution.id))
        return list(view.list_history(plan.request.input))[-(length or 0) :]

    async def list_artifacts(self, tenant: str, view: TaskView, base_url: str | None) -> list[Json]:
        """List the files that a completed execution wrote, and its answer.

        With no `base_url`, the files that are too large to be included are left out.
        """
        parts = view.list_answer_parts()
        answers = [{"artifactId": ANSWER, "name": ANSWER, "parts": parts}] if parts else []
        if view.execution.status != "completed" or view.is_public:
            return answers
        return await self._list_files(tenant, view.execution, base_url) + answers

    async def _list_files(
        self, tenant: str, execution: Execution, base_url: str | None
    ) -> list[Json]:
        name = execution.workspace or execution.id
        workspace = self.workspaces.open_unchecked(tenant, name)
        if execution.task and execution.task.artifacts:
            paths = [each.path for each in execution.task.artifacts]
        elif name == execution.id:  # a shared one holds what other executions wrote
            files = await workspace.glob("**", "", MAX_FILES)
            paths = [file.path for file in files if "execution" not in file.scope]
        else:
            paths = []
        room = MAX_INLINE_BYTES
        artifacts = []
        for path in paths:
            try:
                file, content = await workspace.read(path, room)
            except NotFound:
                continue
            part = {"filename": path, "mediaType": file.media_type.partition(";")[0]}
            if content is not None:
                room -= len(content)
                part["raw"] = base64.b64encode(content).decode()
            elif base_url:
                part["url"] = f"{base_url}/v1/workspaces/{quote(name)}/files/{quote(path)}"
            else:
                continue
            artifacts.append({"artifactId": f"file:{path}", "name": path, "parts": [part]})
        return artifacts

    def check_push_config(self, config: Json) -> None:
        """Refuse one that could never be delivered to. Raises Invalid."""
        self.webhooks.check(read_as(Webhook, {"url": config["url"]}))
        if not all(map(_HEADER_VALUE.fullmatch, _build_push_headers(config).values())):
            raise Invalid("A push notification's token and credentials must be printable ASCII.")

    async def put_push_config(self, caller: Caller, id: str, config: Json) -> None:
        """Store a checked configuration. The task's state is sent once it has ended or waits."""
        sealed = self.webhooks.vault.seal(config, caller.tenant, id, _VAULT_CONTEXT)
        row = store.PushConfigRow(
            id, config["id"], caller.tenant, config["url"], sealed, caller.user is not None
        )
        async with self.database.transaction() as connection:
            require_found(await executions.lock(connection, id), id)
            others = {each.id for each in await store.list_push_configs(connection, id)} - {row.id}
            if len(others) >= MAX_PUSH_CONFIGS:
                raise Conflict(f"A task may have {MAX_PUSH_CONFIGS} push configurations.")
            await store.put_push_config(connection, row)

    async def list_push_configs(self, caller: Caller, id: str) -> list[Json]:
        async with self.database.connection() as connection:
            rows = await store.list_push_configs(connection, id)
        return [self._open(row) for row in rows if row.is_public or not caller.user]

    async def delete_push_config(self, caller: Caller, id: str, config_id: str) -> None:
        if any(each["id"] == config_id for each in await self.list_push_configs(caller, id)):
            async with self.database.connection() as connection:
                await store.delete_push_config(connection, id, config_id)

    async def enqueue_pushes(self) -> None:
        """Put the notifications that are due in the outbox of webhooks."""
        async with self.database.connection() as connection:
            has_more = await store.has_due_pushes(connection)
        while has_more:
            async with self.database.transaction() as connection:
                count = await store.enqueue_due_pushes(connection, _PUSHED_AT_ONCE)
            has_more = count == _PUSHED_AT_ONCE

    async def build_push(self, delivery: DeliveryRow) -> tuple[dict[str, str], bytes]:
        """Return the headers and the body that tell of the task as it is now. Raises Invalid."""
        id = delivery["execution_id"]
        async with self.database.connection() as connection:
            row = await executions.find(connection, delivery["tenant"], id)
            configs = await store.list_push_configs(connection, id)
        config = next((each for each in configs if each.id == delivery["push_id"]), None)
        if row is None or config is None:
            raise Invalid("Its push configuration has been deleted.")
        view = await self.view(executions.as_execution(row), is_public=config.is_public)
        task = view.as_task(await self.list_artifacts(config.tenant, view, None))
        return _build_push_headers(self._open(config)), codec.encode({"task": task})

    def _open(self, row: store.PushConfigRow) -> Json:
        return self.webhooks.vault.open(row.sealed, row.tenant, row.execution_id, _VAULT_CONTEXT)


def _build_push_headers(config: Json) -> dict[str, str]:
    headers = {"x-a2a-notification-token": config["token"]} if config.get("token") else {}
    authentication = config.get("authentication") or {}
    if credentials := authentication.get("credentials"):
        headers["authorization"] = f"{authentication['scheme']} {credentials}"
    return headers
