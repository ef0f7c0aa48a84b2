"""Postgres itself: connections, outages, migrations and backups. Start at `database.py`."""
