"""The configuration's `skills`, and the git source that a caller may install from."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from perdure.config.models import HeaderValue, TenantScoped, Url
from perdure.core.codec import as_text
from perdure.core.models import StrictModel
from perdure.runtime.workspace.names import check_path

_GITHUB = re.compile(r"[A-Za-z0-9][\w-]*/[\w.-]+", re.ASCII)
_SCP = re.compile(r"\w[\w.-]*@\w[\w.-]*:[^:].*", re.ASCII)
_PLAIN_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~+-]+)*/?", re.ASCII)
_PASSWORD = re.compile(r"[^/:]*:[^/]*@")
_SCHEMES = ("https", "http", "ssh", "file")


def _check_subpath(path: str) -> str:
    path = path.replace("\\", "/").removesuffix("/")
    try:
        return "" if path in ("", ".") else check_path(path)
    except ValueError:
        raise ValueError("write a folder within the source, with no .. and no leading /") from None


Subpath = Annotated[str, AfterValidator(_check_subpath)]
# Not `{0,199}`: the compiled pattern would hold all of Unicode that many times, in 18 MB.
Ref = Annotated[str, Field(pattern=r"^\w[\w./+-]*$", max_length=200), BeforeValidator(as_text)]


class Source(StrictModel):
    source: SecretStr = Field(description="A git URL, or `owner/repo` on GitHub.")
    ref: Ref | None = Field(None, description="A branch, a tag or a full commit id.")
    subpath: Subpath = ""
    token: HeaderValue | None = Field(None, description="`TOKEN` or `USER:TOKEN`, for HTTP.")

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        written = self.source.get_secret_value()
        if not written or not written.isprintable():
            raise ValueError("source: give a folder, a git URL or owner/repo")
        if "://" in written:
            parts = urlsplit(written)
            if parts.scheme not in _SCHEMES or parts.query or parts.fragment:
                raise ValueError(f"source: use {', '.join(_SCHEMES)}, with no ? or #")
            if "@" in parts.path and parts.scheme != "file":
                raise ValueError("source: give a revision as ref, and a password as token")
        elif _PASSWORD.match(written) and not _SCP.fullmatch(written):
            raise ValueError("source: begin the URL with https://, and give a password as token")
        return self

    @property
    def is_shorthand(self) -> bool:
        return bool(_GITHUB.fullmatch(self.source.get_secret_value()))

    @property
    def is_url(self) -> bool:
        return "://" in self.location or bool(_SCP.fullmatch(self.location))

    @property
    def location(self) -> str:
        """The folder or the URL, without credentials, so that it may be shown."""
        written = self.source.get_secret_value()
        if self.is_shorthand:
            return f"https://github.com/{written}"
        if "://" not in written:
            return written
        parts = urlsplit(written)
        user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
        return f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def credentials(self) -> str | None:
        """The credentials, as `USER:PASSWORD`."""
        given = self.token.get_secret_value() if self.token else ""
        if not given and self.location.startswith(("http://", "https://")):
            given = unquote(urlsplit(self.source.get_secret_value()).netloc.rpartition("@")[0])
        if not given:
            return None
        return given if ":" in given else f"x-access-token:{given}"


class SourceConfig(Source, TenantScoped):
    """A source of skills in the configuration."""

    trust: Literal["trusted", "untrusted"] = "untrusted"


class SkillsConfig(StrictModel):
    sources: list[
        Annotated[
            SourceConfig, BeforeValidator(lambda s: {"source": s} if isinstance(s, str) else s)
        ]
    ] = Field(default_factory=list)
    allow: list[Url] = Field(default_factory=list)
    """The git URLs, with all below them, that callers may install from."""
    uploads: bool = False

    def allows(self, url: str) -> bool:
        if not url.startswith(("http://", "https://")) or not _PLAIN_PATH.fullmatch(
            urlsplit(url).path
        ):
            return False
        return any(_as_folder(url).startswith(_as_folder(entry)) for entry in self.allow)


def _as_folder(url: str) -> str:
    return url.rstrip("/").removesuffix(".git") + "/"
