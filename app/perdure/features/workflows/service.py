"""Describing workflows, and trying this process's code on the executions that are under way."""

import inspect
from collections.abc import AsyncIterator, Container
from dataclasses import dataclass

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.db.database import Database
from perdure.engine.bus.bus import Bus
from perdure.engine.store import executions, mailbox, recordings
from perdure.features.catalog.service import Catalog
from perdure.features.workflows import store
from perdure.runtime.replay import find_missing_code

CODE_TOPIC = "code"
"""Of the empty message that wakes an execution, so that another worker tries it."""


class WorkflowInfo(Record):
    name: str
    versions: list[int] = Field(description="The last is the one that a new execution gets.")
    description: str
    input_schema: dict[str, Json]
    result_schema: dict[str, Json]


@dataclass(frozen=True)
class WorkflowService:
    database: Database
    bus: Bus
    catalog: Catalog

    def search(self, tenant: str, after: str, limit: int) -> list[WorkflowInfo]:
        """List the workflows whose names follow `after`, each as its newest version has it."""
        workflows = self.catalog.get_tenant_config(tenant).workflows
        listed = []
        for name in sorted(name for name in workflows if name > after)[:limit]:
            newest = workflows[name][max(workflows[name])]
            info = WorkflowInfo(
                name=name,
                versions=sorted(workflows[name]),
                description=inspect.getdoc(newest.function) or "",
                input_schema=newest.input_type.json_schema(),
                result_schema=newest.result_type.json_schema(mode="serialization"),
            )
            listed.append(info)
        return listed

    async def wake_waiting_for_code(self, skipped: Container[str]) -> list[str]:
        """Wake the executions that wait for code, except the skipped. Return the ids of all."""
        async with self.database.connection() as connection:
            ids = await store.list_waiting_for_code(connection)
        for id in ids:
            if id in skipped:
                continue
            async with self.database.transaction() as connection:
                row = await executions.lock(connection, id)
                if row and row["status"] == "waiting":
                    await mailbox.post(connection, row, CODE_TOPIC, None)
        return ids

    async def check_under_way(self) -> AsyncIterator[str]:
        """Replay each unfinished workflow and flow, and yield what this code cannot carry on."""
        async with self.database.connection() as connection:
            unfinished = await store.list_unfinished(connection)
        for tenant, id in unfinished:
            async with recordings.read_consistently(self.database) as connection:
                row = await executions.find(connection, tenant, id)
                if row is None:
                    continue
                recording = await recordings.read_latest(connection, id)
            code = self.catalog.get_tenant_config(tenant)
            for message in await find_missing_code(executions.as_execution(row), recording, code):
                yield f"{id}: {message}"
