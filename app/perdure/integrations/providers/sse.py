"""Splitting a model's stream into events. It works on bytes: text may hold U+2028."""

from perdure.core import codec
from perdure.core.codec import Json

DONE = object()
"""Stands for `data: [DONE]`."""


class EventSplitter:
    """A parser that reads each `data:` line as it ends, since some servers omit the blank line."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = False
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Json]:
        """Return the events that a chunk completes. Raises ValueError for data that is not JSON."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line = []
        if rest:
            self._line.append(rest)
        events: list[Json] = []
        for line in lines:
            if line.startswith(b"data:"):
                self._on_data(line[5:], events)
            elif line:
                self._on_other(line.removeprefix(b"\xef\xbb\xbf"), events)
            elif self._data or self._is_error:
                self._on_blank(events)
        return events

    def close(self) -> list[Json]:
        """Return what is left. A last line with no newline counts if it is whole."""
        try:
            return self.feed(b"\n\n\n")
        except ValueError:
            return []

    def _on_data(self, data: bytes, events: list[Json]) -> None:
        if self._data or self._is_error:
            self._data.append(data)
        elif data.strip() == b"[DONE]":
            events.append(DONE)
        else:
            try:
                events.append(codec.loads(data))
            except ValueError:
                if data.strip():
                    self._data.append(data)  # it may go on in the next line

    def _on_other(self, line: bytes, events: list[Json]) -> None:
        field, _, value = line.partition(b":")
        if field == b"data":
            self._on_data(value, events)
        elif field == b"event":
            self._is_error = value.strip() == b"error"
        elif field == b"error":
            self._data = [value]
            self._is_error = True
        elif field.startswith(b"{"):  # a bare error body in place of the next event
            self._on_data(line, events)

    def _on_blank(self, events: list[Json]) -> None:
        data = b"\n".join(self._data)
        is_error = self._is_error
        self._data = []
        self._is_error = False
        try:
            event = codec.loads(data)
        except ValueError:
            if not is_error:
                raise
            event = data.decode(errors="replace").strip() or "no reason was given"
        events.append({"type": "error", "error": event} if is_error else event)
