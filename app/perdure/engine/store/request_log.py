"""The log of an execution's model requests. Its entries are a stored format.

A conversation sends all its earlier messages again with each request, so an entry holds only the
messages that follow those of an earlier entry. The entries are rows of `steps`, which spares a
commit another table, under names that no journal loads:

    @requests/NUMBER/STEP
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from operator import is_
from typing import TypedDict

from cachetools import LRUCache

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Media, Message
from perdure.db.database import Connection
from perdure.runtime.durable.sent_request import SentRequest

KIND = "request"
REMEMBERED_ENTRIES = 1000
"""How many of the latest entries a new one can follow, so how many conversations at once."""
_OWN = "execution_id = $1 AND name > '@requests/' AND name < '@requests0'"
_NUMBER = "substr(name, 11, 10)::int"
_HEAD = "substr(value, 1, 300)"
"""It holds the keys up to `digests`, and is read without the rest."""


class RequestEntry(TypedDict):
    """One request, without what an earlier entry holds of it."""

    messages_from: int
    """The number of the entry that has the first `kept` messages, or 0."""
    tools_from: int
    """The number of the entry that has the tools, which may be this one."""
    digests: list[str]
    """Of its tools, and of the beginnings of its messages that a later request may share."""
    kept: int
    step: str
    attempt: int
    alias: str
    model: str | None
    messages: list[dict[str, Json]]
    tools: Json
    options: Json
    schema: Json


Digests = Sequence[tuple[int, list[str]]]
"""Entries' numbers with their digests, oldest first."""


class RequestEncoder:
    """Turns the requests of one execution into entries, for as long as one worker holds it."""

    def __init__(self, load_earlier: Callable[[], Awaitable[Digests]] | None) -> None:
        self._load_earlier = load_earlier
        self._loading = asyncio.Lock()
        self._count = 0
        self._numbers: LRUCache[str, int] = LRUCache(5 * REMEMBERED_ENTRIES)
        self._latest_messages: Sequence[Message] = ()
        self._latest_prefixes: list[str] = []

    async def encode(self, request: SentRequest) -> tuple[str, str, str]:
        """Return the name, the kind and the value of the request's row."""
        if self._load_earlier:
            await self._recall()
        self._count += 1
        prefixes = self._digest_prefixes(request.messages)
        shared = (n for n in range(len(prefixes), 0, -1) if prefixes[n - 1] in self._numbers)
        kept = next(shared, 0)
        tools = _digest(b"tools", codec.encode(request.tools))
        # The last message or two may not be sent again, and after a compaction only the first is.
        digests = [tools, *prefixes[:1], *prefixes[1:][-3:]]
        tools_from = self._numbers.get(tools, self._count)
        entry = RequestEntry(
            messages_from=self._numbers[prefixes[kept - 1]] if kept else 0,
            tools_from=tools_from,
            digests=digests if tools_from == self._count else digests[1:],
            kept=kept,
            step=request.step,
            attempt=request.attempt,
            alias=request.alias,
            model=request.model,
            messages=[_encode_message(message) for message in request.messages[kept:]],
            tools=request.tools if tools_from == self._count else None,
            options=request.options,
            schema=request.schema,
        )
        self._remember(self._count, entry["digests"])
        return f"{_name(self._count)}/{request.step}", KIND, codec.dumps(entry)

    def _digest_prefixes(self, messages: Sequence[Message]) -> list[str]:
        """Return a digest of the first message, one of the first two, and so on.

        A message is never changed once it has been sent, so the same object has the same digest.
        """
        repeated = sum(takewhile(bool, map(is_, messages, self._latest_messages)))
        prefixes = self._latest_prefixes[:repeated]
        for message in messages[repeated:]:
            before = prefixes[-1] if prefixes else ""
            prefixes.append(_digest(before.encode(), codec.encode(message)))
        self._latest_messages = tuple(messages)
        self._latest_prefixes = prefixes
        return prefixes

    async def _recall(self) -> None:
        async with self._loading:
            if self._load_earlier:
                for number, digests in await self._load_earlier():
                    self._remember(number, digests)
                    self._count = number
                self._load_earlier = None

    def _remember(self, number: int, digests: Sequence[str]) -> None:
        for digest in digests:
            self._numbers.setdefault(digest, number)


async def read_digests(connection: Connection, execution_id: str) -> Digests:
    """Read the digests of the latest entries."""
    rows = await connection.fetch(
        f"""SELECT {_NUMBER}, substring({_HEAD} FROM '"digests":(\\[[^]]*\\])') FROM steps
            WHERE {_OWN} ORDER BY name DESC LIMIT {REMEMBERED_ENTRIES}""",
        execution_id,
    )
    return [(number, codec.loads(digests)) for number, digests in reversed(rows)]


async def list_numbers(
    connection: Connection, execution_id: str, step: str | None, after: int, limit: int
) -> list[int]:
    """List the numbers of an execution's entries, or of one step's, oldest first."""
    rows = await connection.fetch(
        f"""SELECT {_NUMBER} FROM steps WHERE {_OWN} AND name > $2
                AND ($3::text IS NULL OR substr(name, 22) = $3) ORDER BY name LIMIT $4""",
        execution_id,
        _name(after + 1),
        step,
        limit,
    )
    return [number for (number,) in rows]


async def read_with_sources(
    connection: Connection, execution_id: str, numbers: Sequence[int]
) -> dict[int, RequestEntry]:
    """Read these entries, and all those that hold a part of them."""
    row_of_number = """FROM steps, LATERAL (
        SELECT '@requests/' || lpad(number::text, 10, '0') AS path) AS numbered
        WHERE execution_id = $1 AND name > path AND name < path || '0' OFFSET 0"""
    rows = await connection.fetch(
        f"""WITH RECURSIVE needed (number) AS (
                SELECT unnest($2::int[])
                UNION SELECT source[1]::int
                FROM needed, LATERAL (SELECT {_HEAD} AS head {row_of_number}) AS entry,
                    regexp_matches(head, '"(?:messages|tools)_from":([1-9][0-9]*)', 'g') AS source)
            SELECT number, value FROM needed, LATERAL (SELECT value {row_of_number}) AS entry""",
        execution_id,
        numbers,
    )
    return {number: codec.loads(value) for number, value in rows}


def join_messages(entries: dict[int, RequestEntry], number: int) -> list[dict[str, Json]]:
    """Return all the messages of a request."""
    entry = entries[number]
    parts = [entry["messages"]]
    wanted = entry["kept"]
    while wanted:
        entry = entries[entry["messages_from"]]
        if wanted > entry["kept"]:
            parts.append(entry["messages"][: wanted - entry["kept"]])
            wanted = entry["kept"]
    return [message for part in reversed(parts) for message in part]


def _name(number: int) -> str:
    return f"@requests/{number:010}"


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def _encode_message(message: Message) -> dict[str, Json]:
    encoded: dict[str, Json] = {"role": message.role, "content": message.text}
    if message.calls:
        encoded["tool_calls"] = [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        ]
    if message.call_id:
        encoded["tool_call_id"] = message.call_id
    if message.media:
        encoded["media"] = [_describe_media(media) for media in message.media]
    if message.opaque:
        encoded["has_reasoning"] = True
    return encoded


def _describe_media(media: Media) -> dict[str, Json]:
    size = len(media.data) * 3 // 4 - media.data[-2:].count("=")
    return {"name": media.name, "media_type": media.media_type, "bytes": size}
