"""What all tables share."""

from sqlalchemy import (
    DateTime,
    MetaData,
    Text,
)

metadata = MetaData()

Key = Text(collation="C")
"""Compares bytewise: ids sort by time, and a step's children are one range of an index."""
Payload = Text
"""JSON, from `core.codec`. `jsonb` would refuse NUL and lone surrogates, and reorder keys."""
Time = DateTime(timezone=True)
