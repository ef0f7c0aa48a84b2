"""Caches that are bounded in bytes, for functions of what callers send."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from operator import itemgetter
from typing import TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
ENTRY_BYTES = 400
"""What an entry takes besides what it holds."""


def cached(
    max_bytes: int, size_of: Callable[[K, V], int]
) -> Callable[[Callable[[K], V]], Callable[[K], V]]:
    """Keep a function's latest results, for as long as their sizes add up to no more than that."""

    def decorate(function: Callable[[K], V]) -> Callable[[K], V]:
        entries: LRUCache[K, tuple[V, int]] = LRUCache(max_bytes, getsizeof=itemgetter(1))
        lock = threading.Lock()

        @wraps(function)
        def call(key: K) -> V:
            with lock, suppress(KeyError):
                return entries[key][0]
            value = function(key)
            size = ENTRY_BYTES + size_of(key, value)
            if size <= max_bytes:
                with lock:
                    entries[key] = (value, size)
            return value

        return call

    return decorate


def cached_by_text(function: Callable[[str], V]) -> Callable[[str], V]:
    """Cache a function whose result is about as large as the text that it is given."""

    def size_of(text: str, value: V) -> int:
        return 8 * len(text)

    return cached(4 << 20, size_of)(function)
