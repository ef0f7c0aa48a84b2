"""Reading the configuration file, and choosing a model when it names none."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from perdure.config.mcp_compat import gather_servers
from perdure.config.schema import Config
from perdure.config.variables import fill_in, is_setting
from perdure.core.codec import Json
from perdure.core.documents import read_document
from perdure.core.errors import Invalid, StartupError
from perdure.core.models import read_as
from perdure.core.paths import Segments
from perdure.core.spaces import explain_odd_space

logger = logging.getLogger(__name__)

DEFAULT_FILES = ("perdure.yaml", "perdure.yml", "perdure.json")
DEFAULT_OPENAI_MODEL = "gpt-6.1-terra"
DEFAULT_ANTHROPIC_MODEL = "claude-sonnet-5-5"
OLLAMA_PORT = 11434
_TEXT_KEYS = ("command", "cwd", "ref", "model", "api_key", "token", "client_id", "client_secret")


def find_config(given: Path | None) -> Path | None:
    return given or next((path for name in DEFAULT_FILES if (path := Path(name)).exists()), None)


def load_config(path: Path | None, environment: Mapping[str, str]) -> Config:
    """Read the file, fill in its variables, and validate it. Raises StartupError."""
    try:
        document = read_document(path.read_bytes(), _is_text, _is_word) if path else None
        if not isinstance(document, dict | None):
            hint = explain_odd_space(document) if isinstance(document, str) else ""
            raise ValueError(
                f"it must be a mapping, with keys such as `models` and `actions`{hint}"
            )
        folder = path.resolve().parent if path else Path.cwd()
        config = build_config(document or {}, environment, folder)
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, Invalid) as error:
        raise StartupError(f"{path or 'The environment'}: {error}") from None
    for name, action in config.actions.items():
        for warning in action.list_url_warnings():
            logger.warning("actions.%s.%s", name, warning)
    return config


def build_config(
    document: Mapping[str, Json], environment: Mapping[str, str], folder: Path
) -> Config:
    """Fill in a document's variables, and validate it. Raises ValueError or Invalid."""
    # A section whose entries are all commented out is null.
    sections = {key: value for key, value in document.items() if value is not None}
    sections = gather_servers(sections, environment, folder)
    sections = fill_in(sections, environment)
    if not sections.get("models"):
        sections["models"] = {"default": _choose_model(environment)}
    if isinstance(sections["models"], dict) and len(sections["models"]) == 1:
        sections.setdefault("default_model", next(iter(sections["models"])))
    return read_as(Config, sections)


def _is_text(at: Segments) -> bool:
    """Return whether a program reads the value as text, so that `2.10` must stay as typed."""
    if len(at) < 2 or not is_setting(at):
        return False
    return at[-1] in _TEXT_KEYS or _is_word(at) or _is_item_of(at, ("headers", "keys"))


def _is_word(at: Segments) -> bool:
    """Return whether it is a program's argument or variable, where even `~` is text."""
    return _is_item_of(at, ("args", "env")) and is_setting(at)


def _is_item_of(at: Segments, collections: tuple[str, ...]) -> bool:
    depth = 3 if at[:1] in (("sandbox",), ("search",)) else 4
    return len(at) >= depth and at[-2] in collections


def _choose_model(environment: Mapping[str, str]) -> dict[str, Json]:
    get = environment.get
    if get("OPENAI_API_KEY") or get("OPENAI_BASE_URL"):
        base_url = get("OPENAI_BASE_URL") or None
        is_openai = base_url is None or "//api.openai.com" in base_url
        model = get("OPENAI_MODEL") or (DEFAULT_OPENAI_MODEL if is_openai else None)
        return {"base_url": base_url, "api_key": get("OPENAI_API_KEY") or None, "model": model}
    if key := get("ANTHROPIC_API_KEY"):
        root = get("ANTHROPIC_BASE_URL", "").rstrip("/").removesuffix("/v1")
        return {
            "provider": "anthropic",
            "base_url": f"{root}/v1" if root else None,
            "api_key": key,
            "model": get("ANTHROPIC_MODEL") or DEFAULT_ANTHROPIC_MODEL,
        }
    if host := get("OLLAMA_HOST", "").strip().strip("\"'"):
        return {
            "base_url": _build_ollama_url(host),
            "model": get("OLLAMA_MODEL") or None,
            "context_tokens": _parse_ollama_window(get("OLLAMA_CONTEXT_LENGTH", "")),
        }
    return {"provider": "local"}


def _parse_ollama_window(length: str) -> int | None:
    if not re.fullmatch(r"\s*[0-9]{0,9}\s*", length):
        raise ValueError("OLLAMA_CONTEXT_LENGTH: write a number of tokens")
    return int(length.strip() or 0) or None


def _build_ollama_url(host: str) -> str:
    """Turn OLLAMA_HOST into a URL.

    Ollama's server reads the same variable, so it may be `0.0.0.0` or just `:11434`.
    """
    has_scheme = "://" in host
    try:
        parts = urlsplit(host if has_scheme else f"http://{host}")
        port = parts.port or (None if has_scheme else OLLAMA_PORT)
    except ValueError:
        raise ValueError("OLLAMA_HOST: write host, host:port or a URL") from None
    name = "127.0.0.1" if parts.hostname in (None, "0.0.0.0", "::") else str(parts.hostname)
    address = (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")
    return f"{parts.scheme}://{address}{parts.path.rstrip('/').removesuffix('/v1')}/v1"
