"""A network to Postgres that fails: a loopback proxy that cuts connections or goes silent."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit


class Network:
    """In front of a database on a Unix socket or a loopback port. `url` leads through it."""

    def __init__(self, database, round_trip_seconds=0):
        self._delay = round_trip_seconds / 2
        parts = urlsplit(database)
        folder = parse_qs(parts.query).get("host")
        self._far = f"{folder[0]}/.s.PGSQL.5432" if folder else ("127.0.0.1", parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        place = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"postgresql://{parts.username}:{parts.password}@{place}{parts.path}"
        self._links, self._silenced = [], set()
        self.is_silent = False
        """While it is, new connections are accepted and never answered."""
        threading.Thread(target=self._accept, daemon=True).start()

    def black_hole(self):
        """Pass nothing more on the connections that are open, not even their closing."""
        self._silenced.update(self._links)

    def cut(self):
        links, self._links = self._links, []
        for link in links:
            _hang_up(link)

    def cut_silenced(self):
        silenced, self._silenced = self._silenced, set()
        for link in silenced:
            _hang_up(link)

    def close(self):
        _hang_up([self._listener])
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._link(self._listener.accept()[0])

    def _link(self, near):
        far = socket.socket(socket.AF_UNIX if isinstance(self._far, str) else socket.AF_INET)
        link = near, far
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if far.family == socket.AF_INET:
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if far.connect_ex(self._far):
            _hang_up(link)
            return
        self._links.append(link)
        if self.is_silent:
            self._silenced.add(link)
        for source, sink in (link, link[::-1]):
            threading.Thread(target=self._pass, args=[link, source, sink], daemon=True).start()

    def _pass(self, link, source, sink):
        with suppress(OSError):
            while block := source.recv(65536):
                time.sleep(self._delay)
                if link not in self._silenced:
                    sink.sendall(block)
        if link not in self._silenced:
            _hang_up(link)


def _hang_up(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
