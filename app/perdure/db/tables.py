"""What all tables share. `alembic check` keeps the migrations equal to them."""

from importlib import import_module
from pathlib import Path

from sqlalchemy import (
    DateTime,
    MetaData,
    Text,
)

metadata = MetaData()

KeyText = Text(collation="C")
"""Compares bytewise: ids sort by time, and a step's children are one range of an index."""
Payload = Text
"""JSON, from `core.codec`. `jsonb` would refuse NUL and lone surrogates, and reorder keys."""
Time = DateTime(timezone=True)


def load_schema() -> MetaData:
    """Import every module whose name ends in `tables`, and return the tables that they define."""
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*tables.py")):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return metadata
