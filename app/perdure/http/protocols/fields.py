"""Following the fields of a structured answer, as changes to a document."""

from collections.abc import Iterator

from perdure.core.codec import Json

_GROWTH = 16
"""A text is sent again once it has grown by this fraction's inverse, so the cost stays linear."""


class AnswerFields:
    """The answer's fields so far. Each change is yielded as an operation of a JSON Patch."""

    def __init__(self) -> None:
        self.document: Json = None
        self._step: str | None = None
        self._pieces: list[str] = []
        self._path: list[str | int] = []
        self._length = 0
        self._shown = 0

    def clear(self) -> None:
        self.document = None
        self._step = None
        self._path = []

    def is_of_another_step(self, event: Json) -> bool:
        return self._step not in (None, event["step"])

    def read(self, event: Json) -> Iterator[Json]:
        """Take in a `field.delta` or a `field.done`."""
        self._step = event["step"]
        path = event["segments"]
        if not path:
            return  # the whole answer, which comes again with the execution
        if event["type"] == "field.done":
            self._path = []
            value = event["value"]
            if not (value and isinstance(value, dict | list)):  # or else its children have come
                yield from self._put(path, value)
            return
        if path != self._path:
            self._path = path
            self._pieces = []
            self._length = self._shown = 0
        self._pieces.append(event["delta"])
        self._length += len(event["delta"])
        if (self._length - self._shown) * _GROWTH >= self._shown:
            self._shown = self._length
            yield from self._put(path, "".join(self._pieces))

    def _put(self, path: list[str | int], value: Json) -> Iterator[Json]:
        """Set the value, and before it each container on its path that is missing."""
        if self.document is None:
            self.document = _make_container(path[0])
        parent = self.document
        pointer = ""
        for depth, key in enumerate(path, 1):
            is_list = isinstance(parent, list)
            if is_list != isinstance(key, int) or (isinstance(key, int) and key > len(parent)):
                return  # a key that the model wrote twice; the end puts that right
            pointer += "/" + str(key).replace("~", "~0").replace("/", "~1")
            is_there = key != len(parent) if is_list else key in parent
            is_last = depth == len(path)
            if is_last or not (is_there and isinstance(parent[key], dict | list)):
                child = value if is_last else _make_container(path[depth])
                if is_list and not is_there:
                    parent.append(child)
                else:
                    parent[key] = child
                sent = child.copy() if isinstance(child, dict | list) else child
                yield {"op": "replace" if is_there else "add", "path": pointer, "value": sent}
            parent = parent[key]


def _make_container(first_key: str | int) -> Json:
    return [] if isinstance(first_key, int) else {}
