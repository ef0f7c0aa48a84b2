"""From a URL, as a hosted Postgres hands it out, to a connection."""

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
FOREIGN = {
    *("connect_timeout", "fallback_application_name", "sslcompression", "sslsni"),  # libpq
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),  # Prisma
    *("supa", "uselibpqcompat"),  # Supabase; node-postgres
}
HARMLESS = {("gssencmode", "disable"), ("gssencmode", "prefer"), ("schema", "public")}
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True)
class DatabaseAddress:
    dsn: str = field(repr=False)
    """In asyncpg's dialect."""
    is_pooled: bool
    """Each transaction may run in another session, so nothing can be left behind in one."""

    @classmethod
    def of(cls, url: str) -> Self:
        start, _, query = url.partition("?")
        options = {
            name: value
            for name, value in parse_qsl(query)
            if name not in FOREIGN and (name, value) not in HARMLESS
        }
        is_pooled = options.pop("pgbouncer", None) == "true"
        _settle_tls(options)
        return cls(f"{start}?{urlencode(options)}" if options else start, is_pooled)

    def pooled(self) -> Self:
        return replace(self, is_pooled=True)

    @property
    def options(self) -> dict[str, Any]:
        """For `asyncpg.connect` and `create_pool`."""
        usual = {"timeout": CONNECT_SECONDS, "server_settings": {"application_name": "perdure"}}
        forgetful = {"statement_cache_size": 0, "connection_class": _Forgetful}
        return {"dsn": self.dsn, **usual, **(forgetful if self.is_pooled else {})}


async def reach(url: str) -> Session:
    """For a process that is starting: safe behind any pooler, and it raises StartupError."""
    try:
        session: Session = await asyncpg.connect(**DatabaseAddress.of(url).pooled().options)
    except (TimeoutError, OSError, asyncpg.PostgresError) as error:
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] + parts.path
        cause = str(error) or f"no answer within {CONNECT_SECONDS} s"
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = (
                f"its certificate is not trusted ({error.verify_message}). "
                "Name your host's root certificate in the URL, with sslrootcert=FILE."
            )
        raise StartupError(f"Cannot reach the database at {place}: {cause}") from None
    except (ValueError, asyncpg.InterfaceError):  # its message may quote the password
        raise StartupError(
            "The database URL is malformed. Write postgresql://user:password@host:5432/name, "
            "with special characters percent-encoded."
        ) from None
    return session


async def is_relayed(session: Session) -> bool:
    """A pooler greets its clients with a process id of its own making."""
    return bool(await session.fetchval("SELECT pg_backend_pid()") != session.get_server_pid())


class _Forgetful(Session):
    """SQLAlchemy names its prepared statements, and a name would outlive the transaction."""

    async def prepare(self, query: str, **options: Any) -> Any:
        options["name"] = ""
        return await super().prepare(query, **options)


def _settle_tls(options: dict[str, str]) -> None:
    """Leaves what asyncpg understands, and never less protection than was asked for."""
    if (asked := options.pop("ssl", None)) is not None:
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
        options["sslrootcert"] = _system_roots()
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in options and not Path(options[name]).is_file():
            raise StartupError(f"The database URL's {name}, {options[name]}, is not a file.")
    if options.get("sslmode") == "verify-ca" and not _has_own_roots(options):
        raise StartupError("With sslmode=verify-ca, the database URL needs sslrootcert=FILE.")


def _has_own_roots(options: dict[str, str]) -> bool:
    """Wherever libpq would look."""
    named = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    return bool(named) or os.path.isfile(os.path.expanduser("~/.postgresql/root.crt"))


def _system_roots() -> str:
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()
