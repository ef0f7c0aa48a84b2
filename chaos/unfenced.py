"""Perdure with its fence cut, to show that the checker notices. Perdure has no such switch.

Wherever a worker compares its job with the execution's, it is told that they are the same.
"""

from dataclasses import replace
from typing import cast
from unittest.mock import patch

from perdure.cli.main import main
from perdure.db.database import Connection
from perdure.engine.store import appends, executions
from perdure.engine.store.journal import PostgresJournal
from perdure.worker.runner import ExecutionRunner

_store_alone = appends.store_alone
_on_row_changed = ExecutionRunner.on_row_changed


async def store_alone(connection: Connection, append: appends.Append) -> None:
    row = await executions.lock(connection, append.change.id)
    assert row
    job_id = cast(int, row["job_id"])
    await _store_alone(connection, replace(append, change=append.change._replace(job_id=job_id)))


def on_row_changed(runner: ExecutionRunner, job_id: int | None, mail_count: int) -> None:
    _on_row_changed(runner, runner.journal.job_id, mail_count)


if __name__ == "__main__":
    with (
        patch.object(appends, "store_alone", store_alone),
        patch.object(ExecutionRunner, "on_row_changed", on_row_changed),
        patch.object(PostgresJournal, "_require_ours", lambda journal, row: row),
    ):
        main()
