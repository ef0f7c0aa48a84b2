"""Uvicorn, on a socket that is bound first and under our own signal handling."""

import asyncio
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from perdure.core.errors import StartupError

GOODBYE_SECONDS = 2
STALL_SECONDS = 60
UNSENT_BYTES = 128 << 10


def bind(host: str, port: int) -> socket.socket:
    """Bind a socket before anything slow is done, so that a taken port is reported at once."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, socket.SOCK_STREAM)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _bound_stalled_peers(listener)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    except UnicodeError:
        raise StartupError(f"Cannot listen on {host!r}: it is not a host name.") from None
    return listener


def _bound_stalled_peers(listener: socket.socket) -> None:
    """Have Linux hold little for a client that does not read, and then close its connection."""
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)


def format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpServer(uvicorn.Server):
    """A Uvicorn server that leaves signals to its process."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # a browser's token is in its URL
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers keep theirs
            timeout_graceful_shutdown=GOODBYE_SECONDS,
        )
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        self.should_exit = True
        self._stopped.set()

    async def main_loop(self) -> None:
        """Tick once a second, for the Date header.

        Uvicorn's own wakes an idle process ten times.
        """
        while not await self.on_tick(0):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._stopped.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
