"""Each process's network to the database: loopback proxies that cut or silence its connections."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from typing import Any, cast

from tests.rig.network import Network


class Link:
    """Carries one process's connections, both to the pooler and to Postgres itself."""

    def __init__(self, pooled_url: str, direct_url: str) -> None:
        self._networks = [Network(pooled_url), Network(direct_url)]

    def get_urls(self) -> list[str]:
        return [network.url for network in self._networks]

    def cut(self) -> None:
        for network in self._networks:
            network.cut()

    def black_hole(self) -> None:
        """Pass nothing more, on open connections or on new ones."""
        for network in self._networks:
            network.is_silent = True
            network.black_hole()

    def pass_new_connections(self) -> None:
        """Let new connections work. Those that were silenced stay so."""
        for network in self._networks:
            network.is_silent = False

    def cut_silenced(self) -> None:
        """Close the silenced connections, as the server's TCP keep-alives would in the end."""
        for network in self._networks:
            network.cut_silenced()


class _Proxies(BaseManager):
    """Hosts the links in a process of their own, where the clients' work cannot delay them."""


_Proxies.register("Link", Link)


@contextmanager
def running_proxies() -> Iterator[Callable[[str, str], Link]]:
    """Give a function that opens a link. Every link is closed when the block ends."""
    with _Proxies(ctx=multiprocessing.get_context("spawn")) as proxies:
        yield cast(Any, proxies).Link
