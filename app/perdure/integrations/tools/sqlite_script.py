"""A program that runs one SQL statement on `work/db`, from JSON on stdin to JSON on stdout.

It is a process of its own, since a statement or a crafted file can cost any time and memory. The
authorizer keeps it from every other file.
"""

import json
import math
import sqlite3
import sys

MAX_VALUE_BYTES = 16 << 20
MAX_ROWS_BYTES = 3 << 20
_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "foreign_key_list",
}


def authorise(operation: int, first: str | None, second: str | None, *_: object) -> int:
    is_refused = operation == sqlite3.SQLITE_ATTACH or (
        operation == sqlite3.SQLITE_PRAGMA and (first or "").lower() not in _PRAGMAS
    )
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK


def as_json(value: object) -> object:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def main() -> object:
    request = json.load(sys.stdin)
    database = sqlite3.connect("work/db", isolation_level=None)
    database.text_factory = lambda text: text.decode(errors="replace")
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    for pragma in (
        "trusted_schema = OFF",
        "temp_store = MEMORY",
        f"query_only = {not request['writes']}",
    ):
        database.execute(f"PRAGMA {pragma}")
    database.set_authorizer(authorise)
    cursor = database.execute(request["query"], request["parameters"])
    rows: list[list[object]] = []
    size = 0
    truncated = False
    for row in cursor:
        values = list(map(as_json, row))
        size += len(json.dumps(values))
        truncated = len(rows) >= request["max_rows"] or size > MAX_ROWS_BYTES
        if not truncated:
            rows.append(values)
        elif not request["writes"]:
            break
    columns = [column[0] for column in cursor.description or ()]
    changes = {"changes": database.total_changes} if request["writes"] else {}
    database.close()
    return {"columns": columns, "rows": rows, "truncated": truncated} | changes


if __name__ == "__main__":
    try:
        json.dump(main(), sys.stdout)
    except (sqlite3.Error, ValueError, OverflowError, MemoryError) as error:
        sys.exit(str(error) or "It takes too much memory")
