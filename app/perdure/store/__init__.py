"""Postgres: the tables, the queries, the queue and the log writer.

Start at `tables/`, then `journal.py` and `writer.py`. Transactions and the hot path are plain SQL
on asyncpg. SQLAlchemy Core serves single statements, mostly those whose filters vary.
Lock order is session, execution, and then inbox item or workspace.
"""
