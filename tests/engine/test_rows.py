"""The types that mypy checks rows against have the same keys as their tables."""

import pytest

from perdure.db.tables import load_schema
from perdure.engine.store.rows import ClaimedRow, DeliveryRow, ExecutionRow
from perdure.features.access.store import ApiKeyRow, TokenRow
from perdure.features.audit.store import AuditRow
from perdure.features.definitions.store import DefinitionRow
from perdure.features.forks.store import ForkRow
from perdure.features.schedules.store import ScheduleRow
from perdure.features.skills.store import SkillRow
from perdure.features.workspaces.store.rows import DocumentRow

ROW_TYPES = {
    "api_keys": ApiKeyRow,
    "audit_log": AuditRow,
    "definitions": DefinitionRow,
    "deliveries": DeliveryRow,
    "documents": DocumentRow,
    "executions": ClaimedRow,
    "forks": ForkRow,
    "schedules": ScheduleRow,
    "skills": SkillRow,
    "stream_tokens": TokenRow,
}


def column_names(table):
    return {column.name for column in load_schema().tables[table].columns}


def test_an_execution_row_has_every_column_but_the_plan():
    assert set(ExecutionRow.__annotations__) == column_names("executions") - {"plan"}


@pytest.mark.parametrize("table", ROW_TYPES)
def test_a_row_type_has_its_tables_columns(table):
    assert set(ROW_TYPES[table].__annotations__) == column_names(table)
