"""Workspaces in Postgres. Start at `tables.py`, then `documents.py` and `index.py`.

Every write takes its workspace's row lock first, after its execution's if it has one. So the
index's statistics are exact, passages commit in the order of their numbers, and nothing deadlocks.
"""
