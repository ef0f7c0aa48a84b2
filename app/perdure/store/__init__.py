"""Postgres: the tables, the queries, the queue and the log writer.

Start at `tables/`, then `journal.py` and `writer.py`. Whatever takes an execution's row lock or
lies on the hot path is plain SQL on asyncpg; the API's other queries are SQLAlchemy Core.
Lock order is session, execution, and then inbox item or workspace.
"""
