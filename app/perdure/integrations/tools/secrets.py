"""Finding the credentials in a tool's URL, in each form in which a peer may echo them."""

import base64
import html
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from perdure.config.models import list_secrets

_CREDENTIAL_NAME = re.compile(r"key|token|secret|pass|auth|credential|^sig|^code$", re.I)
_TOKEN = re.compile(r"[\w.:~%+=-]{16,}", re.ASCII)
_URL = re.compile(r"(?<=:)//\S+")


def list_possible_secrets(url: str) -> list[str]:
    """List all that an error must not echo: the login, the query's values, and path tokens."""
    parts = urlsplit(url)
    words = [*parts.path.split("/"), *parts.query.split("&")]
    found = [*list_secrets(url, {}), *_pick_tokens(words)]
    if parts.username or parts.password:
        login = unquote(f"{parts.username or ''}:{parts.password or ''}")
        found += [parts.username or "", base64.b64encode(login.encode(errors="replace")).decode()]
    return _list_encodings(found)


def list_certain_secrets(url: str) -> list[str]:
    """List those that are hidden even in a result, since they cannot be mistaken for data."""
    parts = urlsplit(url)
    pairs = [pair.partition("=") for pair in parts.query.split("&")]
    named = [value for name, _, value in pairs if _CREDENTIAL_NAME.search(name)]
    return _list_encodings(
        text
        for text in (*named, parts.password or "")
        if len(text) >= 12 and _has_letters_and_digits(text) and "{" not in text
    )


def list_program_secrets(arguments: Collection[str], variables: Collection[str]) -> list[str]:
    """List all that a program's error must not echo of its arguments and its variables' values."""
    found = [*variables, *_pick_tokens(arguments)]
    for text in (*arguments, *variables):
        if url := _URL.search(text):
            with suppress(ValueError):  # it only looks like a URL
                found += list_possible_secrets(url[0])
    return sorted(found, key=len, reverse=True)


def redact_to_origin(url: str) -> str:
    """Return the URL with all but its scheme, host and port hidden."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/[redacted]"


def _pick_tokens(words: Iterable[str]) -> Iterator[str]:
    """Pick the words that look generated, like the last part of a chat service's webhook URL."""
    for word in words:
        value = word.partition("=")[2].lstrip("=") or word
        if _TOKEN.fullmatch(value) and _has_letters_and_digits(value):
            yield value


def _has_letters_and_digits(text: str) -> bool:
    return any(map(str.isalpha, text)) and any(map(str.isdigit, text))


def _list_encodings(secrets: Iterable[str]) -> list[str]:
    """List each as it is, decoded and encoded: the longest first, so that none is cut apart."""
    plain = {form for text in secrets for form in (text, unquote(text), unquote_plus(text))}
    forms = set(plain)
    for text in plain:
        data = text.encode(errors="replace")
        forms |= {quote(data), quote(data, safe=""), quote_plus(data)}
        forms |= {html.escape(text), text.replace("/", "\\/")}
    return sorted(filter(None, forms), key=len, reverse=True)
