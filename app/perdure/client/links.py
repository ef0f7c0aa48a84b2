"""Noticing the calls of a fluent chain that have no effect on the request that is sent.

Each call returns a new request, so one that stands alone as a statement changes nothing.
"""

import inspect
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = str(Path(__file__).with_name("_"))[:-1]
"""With its closing separator."""


class CallSite(NamedTuple):
    """A line of the caller's own code."""

    file: str
    line: int
    function: str
    shown: dict[Any, Any]
    """Its module's warnings so far, so that a line in a loop is reported once."""

    @classmethod
    def find(cls) -> "CallSite":
        frame = inspect.currentframe()
        assert frame
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        shown = frame.f_globals.setdefault("__warningregistry__", {})
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname, shown)

    def warn(self, message: str) -> None:
        warnings.warn_explicit(message, RuntimeWarning, self.file, self.line, registry=self.shown)


class Link:
    """One call of a chain. It lives as long as its request, or any that was made from that."""

    def __init__(self, request: object, parent: "Link | None", fields: Iterable[str]) -> None:
        self._parent = parent
        self._fields = ", ".join(fields)
        self._is_used = False
        self._discarded: dict[tuple[str, int], tuple[CallSite, str]] = {}
        """The calls on its request whose results were thrown away unused."""
        self._request = weakref.ref(request)
        self._site = CallSite.find()
        self.replaces = False
        """Whether it replaces its field, where a caller may expect it to add."""

    def __del__(self) -> None:
        if self._parent and not self._is_used:
            self._parent._discarded[self._site[:2]] = self._site, self._fields

    def mark_used(self) -> None:
        for link in self._list_lineage():
            link._is_used = True

    def warn_of_lost_calls(self) -> None:
        """Warn of each call that its request, which is about to be sent, was meant to have."""
        replacing: set[tuple[str, str, str]] = set()
        for link in self._list_lineage():
            discarded, link._discarded = link._discarded, {}
            for site, fields in list(discarded.values()):  # another thread may still add one
                site.warn(
                    f"This call sets {fields} on a new request, which is thrown away. "
                    "Assign its result, or begin the chain with .draft()."
                )
            place = link._fields, link._site.file, link._site.function
            is_shared = link._is_used or link._request() is not None
            if link.replaces and place in replacing and not is_shared:
                link._site.warn(
                    f"A later call replaces the {link._fields} that this one sets. Give all in one "
                    "call, begin the chain with .draft(), or replace it with .set()."
                )
            if link.replaces:
                replacing.add(place)
        self.mark_used()

    def _list_lineage(self) -> Iterator["Link"]:
        link: Link | None = self
        while link:
            yield link
            link = link._parent
