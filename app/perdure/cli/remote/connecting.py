"""What these commands share: finding the server and the key, and turning errors into exit codes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from perdure.cli.terminal import Exit, fail
from perdure.core.errors import StartupError

if TYPE_CHECKING:
    from perdure.client import Client

UrlOption = Annotated[
    str | None, typer.Option(envvar="PERDURE_URL", help="Default: http://127.0.0.1:8420.")
]
LimitOption = Annotated[int, typer.Option(min=1)]
QUICK_RETRIES = 2
PATIENT_RETRIES = 10


@contextmanager
def open_client(url: str | None, as_json: bool, retries: int = QUICK_RETRIES) -> Iterator["Client"]:
    """Yield a client, and turn its errors into messages and exit codes."""
    from perdure.client import Client, ClientError, Unreachable
    from perdure.client.client import DEFAULT_URL

    url = DEFAULT_URL if url is None else url
    try:
        with Client(url, _find_key(url), retries=retries) as client:
            yield client
    except Unreachable as error:
        fail(error.code, f"{error} Is `perdure serve` running?", as_json, Exit.UNREACHABLE)
    except ClientError as error:
        fail(error.code, error.message, as_json)
    except (ValueError, StartupError) as error:
        fail("usage", str(error), as_json, Exit.USAGE)


def parse_document(name: str, text: str | bytes) -> Any:
    """Parse JSON or YAML. `name` says in an error where it came from."""
    from perdure.core.documents import read_document

    try:
        return read_document(os.fsencode(text))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _find_key(url: str) -> str:
    """Find the key, which is never an option, since `ps` would show that.

    The stored key is not sent off this machine.
    """
    from perdure.config.settings import load_settings

    if key := os.environ.get("PERDURE_API_KEY"):
        return key
    if urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1"):
        with suppress(OSError):
            return (load_settings(os.environ).data_dir / "api.key").read_text()
    raise ValueError("Set PERDURE_API_KEY, or for a server on this machine, its PERDURE_DATA_DIR.")
