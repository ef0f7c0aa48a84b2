"""Indexes that only deleting an execution needs."""

from sqlalchemy import Index, text

from perdure.engine.store.tables import late_results
from perdure.features.access.tables import stream_tokens
from perdure.features.workspaces.tables import links

OF_WORK = "{} ~ '^(execution|action_call):'"
"""Whether that end of a link is an execution or one of its calls."""

Index("stream_tokens_by_execution", stream_tokens.c.execution_id)
Index("late_results_by_execution", late_results.c.execution_id)
for end in ("source", "target"):
    Index(f"links_by_{end}_work", links.c[end], postgresql_where=text(OF_WORK.format(end)))
