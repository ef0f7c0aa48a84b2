"""Indexes that only deleting an execution needs."""

from sqlalchemy import Index

from perdure.store.tables.access import stream_tokens
from perdure.store.tables.executions import late_results

Index("stream_tokens_by_execution", stream_tokens.c.execution_id)
Index("late_results_by_execution", late_results.c.execution_id)
