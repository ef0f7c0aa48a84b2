"""The `PERDURE_*` environment variables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from perdure.core.errors import StartupError
from perdure.core.models import describe

PATH_PREFIX = r"^(/[A-Za-z0-9_.~%+@:=-]+)*/?$"


class Settings(BaseModel):
    """A process's settings, each from the variable `PERDURE_` and its name in capitals."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: f"PERDURE_{name.upper()}",
        validate_by_name=True,
        str_strip_whitespace=True,
    )

    database_url: str | None = Field(None, repr=False)
    database_direct_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False)
    api_key: str | None = Field(None, repr=False)
    secret_key: str | None = Field(None, repr=False, min_length=16)
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 10
    max_blocked_seconds: Annotated[float, Field(ge=1, le=86_400)] = 60
    drain_seconds: Annotated[float, Field(ge=0, le=3600)] = 10
    worker_capacity: Annotated[int, Field(ge=2)] = 500
    max_body_bytes: Annotated[int, Field(ge=1024)] = 16 << 20
    max_file_bytes: Annotated[int, Field(ge=1024)] = 1 << 30
    max_streams_per_key: Annotated[int, Field(ge=1)] = 20_000
    keep_alive_seconds: Annotated[float, Field(gt=0)] = 10
    path_prefix: str | None = Field(None, pattern=PATH_PREFIX)
    public_url: str | None = Field(None, pattern=r"^https?://[^/\s?#@{}]+[^\s?#{}]*$")
    log_format: Literal["text", "json"] = "text"
    metrics_host: str = "127.0.0.1"
    metrics_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    otlp_traces_url: str | None = Field(None, repr=False, pattern=r"^https?://[^/\s]+/\S+$")
    data_dir: Path
    cache_dir: Path
    postgres_bin: Path | None = None
    llama_server: Path | None = None

    @field_validator("database_url", "database_direct_url")
    @classmethod
    def _is_postgres(cls, url: str) -> str:
        if not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("must start with postgresql:// or postgres://")
        return url

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: str) -> str:
        if not key or not key.isascii() or not key.isprintable():
            raise ValueError("must be printable ASCII")
        return key


def load_settings(environment: Mapping[str, str], data_dir: Path | None = None) -> Settings:
    values: dict[str, object] = {
        "PERDURE_DATA_DIR": _find_default_folder(
            environment, "XDG_DATA_HOME", ".local/share", "/var/lib"
        ),
        "PERDURE_CACHE_DIR": _find_default_folder(
            environment, "XDG_CACHE_HOME", ".cache", "/var/cache"
        ),
    }
    values |= {name: v for name, v in environment.items() if name.startswith("PERDURE_") and v}
    if data_dir:
        values["PERDURE_DATA_DIR"] = data_dir
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise StartupError(describe(error.errors())) from None


def _find_default_folder(
    environment: Mapping[str, str], variable: str, usual: str, system: str
) -> Path:
    """Return a default folder.

    Root's Postgres runs as another user, who cannot reach root's home.
    """
    if os.geteuid() == 0:
        return Path(system, "perdure")
    return Path(environment.get(variable) or os.path.expanduser(f"~/{usual}"), "perdure")
