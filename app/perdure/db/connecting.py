"""Turning a URL, as a hosted Postgres hands it out, into a connection."""

import os
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from perdure.core.errors import StartupError

if TYPE_CHECKING:
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Session = asyncpg.Connection

CONNECT_SECONDS = 5
# Meant for other drivers. asyncpg would send them to the server as settings, which refuses them.
OTHER_DRIVERS_OPTIONS = {
    *("connect_timeout", "fallback_application_name", "sslcompression", "sslsni"),  # libpq
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),  # Prisma
    *("supa", "uselibpqcompat"),  # Supabase; node-postgres
}
HARMLESS = {("gssencmode", "disable"), ("gssencmode", "prefer"), ("schema", "public")}
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True)
class DatabaseAddress:
    """A database URL, and whether it leads to a pooler."""

    dsn: str = field(repr=False)
    """The URL, in asyncpg's dialect."""
    is_pooled: bool
    """Each transaction may run in another session, so nothing can be left behind in one."""

    @classmethod
    def parse(cls, url: str) -> Self:
        start, _, query = url.partition("?")
        options = {
            name: value
            for name, value in parse_qsl(query)
            if name not in OTHER_DRIVERS_OPTIONS and (name, value) not in HARMLESS
        }
        is_pooled = options.pop("pgbouncer", None) == "true"
        _normalize_tls(options)
        return cls(f"{start}?{urlencode(options)}" if options else start, is_pooled)

    def as_pooled(self) -> Self:
        return replace(self, is_pooled=True)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for `asyncpg.connect` and `create_pool`."""
        usual = {"timeout": CONNECT_SECONDS, "server_settings": {"application_name": "perdure"}}
        for_pooler = {"statement_cache_size": 0, "connection_class": _UnnamedStatements}
        return {"dsn": self.dsn, **usual, **(for_pooler if self.is_pooled else {})}


async def connect_at_startup(url: str) -> Session:
    """Open a session that is safe behind any pooler. Raises StartupError."""
    try:
        session: Session = await asyncpg.connect(**DatabaseAddress.parse(url).as_pooled().options)
    except (TimeoutError, OSError, asyncpg.PostgresError) as error:
        parts = urlsplit(url)
        server = parts.netloc.rpartition("@")[2] + parts.path
        cause = str(error) or f"no answer within {CONNECT_SECONDS} s"
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = (
                f"its certificate is not trusted ({error.verify_message}). "
                "Name your host's root certificate in the URL, with sslrootcert=FILE."
            )
        raise StartupError(f"Cannot reach the database at {server}: {cause}") from None
    except (ValueError, asyncpg.InterfaceError):  # its message may quote the password
        raise StartupError(
            "The database URL is malformed. Write postgresql://user:password@host:5432/name, "
            "with special characters percent-encoded."
        ) from None
    return session


async def is_behind_pooler(session: Session) -> bool:
    """Tell whether a pooler is in between. One greets its clients with a process id of its own."""
    return bool(await session.fetchval("SELECT pg_backend_pid()") != session.get_server_pid())


class _UnnamedStatements(Session):
    """A connection that leaves its prepared statements unnamed.

    SQLAlchemy names its prepared statements, and a name would outlive the transaction.
    """

    async def prepare(self, query: str, **options: Any) -> Any:
        options["name"] = ""
        return await super().prepare(query, **options)


def _normalize_tls(options: dict[str, str]) -> None:
    """Leave the TLS options that asyncpg understands, with no less protection than was asked."""
    asked = options.pop("ssl", None)
    if asked is not None:
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(asked, asked))
    if options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    if options.get("sslmode", "prefer") not in SSL_MODES:
        raise StartupError(f"The database URL's sslmode must be one of {', '.join(SSL_MODES)}.")
    # asyncpg cannot bind channels. Checking the certificate also keeps out a man in the middle.
    must_bind = options.pop("channel_binding", None) == "require"
    if must_bind or options.get("sslrootcert") == "system":
        options["sslmode"] = "verify-full"
    if options.get("sslrootcert") == "system" or (
        options.get("sslmode") == "verify-full" and not _has_own_roots(options)
    ):
        options["sslrootcert"] = _find_system_roots()
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in options and not Path(options[name]).is_file():
            raise StartupError(f"The database URL's {name}, {options[name]}, is not a file.")
    if options.get("sslmode") == "verify-ca" and not _has_own_roots(options):
        raise StartupError("With sslmode=verify-ca, the database URL needs sslrootcert=FILE.")


def _has_own_roots(options: dict[str, str]) -> bool:
    """Tell whether root certificates are set in any place where libpq would look."""
    named = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    return bool(named) or os.path.isfile(os.path.expanduser("~/.postgresql/root.crt"))


def _find_system_roots() -> str:
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()
