"""Cutting a list into pages, by count and by size."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from perdure.core import codec

PAGE_BYTES = 8 << 20
"""A page of any list ends with the item that takes it past this."""
READ_BYTES = 2 * PAGE_BYTES
"""How much a query reads for one page. An item's stored size need not be the size that is shown."""


def build_page(entries: Iterable[tuple[object, object]], limit: int) -> dict[str, Any]:
    """Build a page of the first items, given as pairs of a cursor and an item.

    Pass at least one entry more than `limit`, if there is one, so that the page gets a cursor.
    """
    items: list[object] = []
    size = 0
    last_cursor = None
    for cursor, item in entries:
        if len(items) == limit or size >= PAGE_BYTES:
            return {"items": items, "next_cursor": str(last_cursor)}
        items.append(item)
        size += len(codec.encode(item))
        last_cursor = cursor
    return {"items": items, "next_cursor": None}


def fit_limit(sizes: Iterable[int], limit: int) -> int:
    """Lower a limit to the count of the first sizes that fit on a page, but not below one."""
    for count, total in enumerate(accumulate(sizes)):
        if total > PAGE_BYTES:
            return max(count, 1)
    return limit
