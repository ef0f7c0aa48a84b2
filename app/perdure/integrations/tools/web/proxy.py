"""The browser's only way out: a SOCKS5 proxy that puts every connection to the egress guard."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import CONNECT_SECONDS, Unreachable

MAX_BYTES = 128 << 20
MAX_BLOCKED = 20
_CONNECT = 1
_IPV4 = 1
_NAME = 3
_GRANTED = bytes([5, 0, 0, _IPV4, 0, 0, 0, 0, 0, 0])
_REFUSED = bytes([5, 2, 0, _IPV4, 0, 0, 0, 0, 0, 0])
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class GuardedProxy:
    """A proxy for one page or one fetch."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._room = MAX_BYTES
        self._tasks: set[asyncio.Task[None]] = set()
        self.blocked: set[str] = set()

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[int]:
        """Listen on a loopback port, and yield its number."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._serve(reader, writer))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, RuntimeError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(b"\5\0")
            _, command, _, kind = await reader.readexactly(4)
            if kind == _NAME:
                host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
            else:
                packed = await reader.readexactly(4 if kind == _IPV4 else 16)
                host = str(ipaddress.ip_address(packed))
            port = int.from_bytes(await reader.readexactly(2))
            if command != _CONNECT or not (upstream := await self._connect(host, port)):
                writer.write(_REFUSED)
                return
            with closing(upstream[1]):
                writer.write(_GRANTED)
                await asyncio.gather(
                    self._relay(reader, upstream[1]), self._relay(upstream[0], writer)
                )

    async def _connect(self, host: str, port: int) -> Streams | None:
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            addresses = await self._egress.resolve_allowed(f"http://{authority}")
        except EgressDenied:
            if len(self.blocked) < MAX_BLOCKED:
                self.blocked.add(authority)
            return None
        except Unreachable:
            return None
        for address in addresses:
            with suppress(OSError):
                return await asyncio.wait_for(
                    asyncio.open_connection(str(address), port), CONNECT_SECONDS
                )
        return None

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, RuntimeError):
            while self._room > 0 and (chunk := await reader.read(1 << 16)):
                self._room -= len(chunk)
                writer.write(chunk)
                await writer.drain()
