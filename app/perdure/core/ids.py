"""Identifiers: a prefix that says what is named, then lower-case hex."""

import hashlib
import os
import time
from datetime import datetime


def new_id(prefix: str) -> str:
    """Make an id. Ids sort by the time they were made, so a list's cursor is simply an id."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{os.urandom(7).hex()}"


def id_at(prefix: str, moment: datetime) -> str:
    """Return an id that sorts after those made before that moment, and before all the others."""
    micros = min(max(round(moment.timestamp() * 1e6), 0), 16**14 - 1)
    return f"{prefix}_{micros:014x}"


def derived_id(prefix: str, *parts: str) -> str:
    """Derive an id from the parts, so that it is the same on every worker and in every replay."""
    return f"{prefix}_{hashlib.sha256(chr(0).join(parts).encode()).hexdigest()[:28]}"
