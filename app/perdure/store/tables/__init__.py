"""The schema, with `workspace/tables.py`. `alembic check` keeps the migrations equal to it."""
