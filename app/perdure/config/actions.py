"""An `http` or `client` action, as the configuration or a tenant defines it."""

import base64
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from perdure.config.models import HeaderName, HeaderValue, TenantScoped, Url
from perdure.core.expressions.evaluation import find_names
from perdure.runtime.actions.action import ActionSpec, DeclaredAction
from perdure.runtime.actions.identity import reads_identity

PLACEHOLDER = re.compile(r"\{([^{}/?#]+)\}")
_IDENTIFIER = re.compile(r"\{(\w+)\}")
_BRACES = re.compile(r'\{[^{}"]*\}')
"""Those that hold a quote are JSON, which some queries take."""
_OWN_HEADERS = {"content-length", "transfer-encoding", "connection"}


def _check_signing_secret(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    try:
        is_sound = len(base64.b64decode(value.removeprefix("whsec_"), validate=True)) >= 16
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ValueError("write whsec_ and 16 or more random bytes in base64")
    return SecretStr(value)


class ActionDefinition(DeclaredAction):
    kind: Literal["http", "client"] = "http"
    url: Url | None = Field(None, description="`{name}` in its path or query takes that argument.")
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    signing_secret: Annotated[SecretStr, AfterValidator(_check_signing_secret)] | None = None

    @model_validator(mode="after")
    def _has_an_address_if_http(self) -> Self:
        if (self.kind == "http") != (self.url is not None):
            raise ValueError("an http action needs a url, and a client action has none")
        host = urlsplit(self.url or "").netloc
        if _IDENTIFIER.search(host) or self.url_arguments.intersection(PLACEHOLDER.findall(host)):
            raise ValueError("url: an argument can go in the path or the query, not in the host")
        declared = {*self.parameters.get("properties", {}), *self.bind}
        if stray := [name for name in _IDENTIFIER.findall(self.url or "") if name not in declared]:
            raise ValueError(f"url: {{{stray[0]}}} is not among the parameters' properties")
        if own := sorted(_OWN_HEADERS & set(map(str.lower, self.headers))):
            raise ValueError(f"headers: {own[0]} is set by Perdure")
        templates = [value for value in self.bind.values() if isinstance(value, str)]
        if self.kind == "client" and any("secrets" in find_names(each) for each in templates):
            raise ValueError("bind: a client action's arguments are shown, so they take no secret")
        return self

    @property
    def url_arguments(self) -> set[str]:
        """The names of the arguments that go in its URL."""
        declared = {*self.parameters.get("properties", {}), *self.bind}
        return {name for name in PLACEHOLDER.findall(self.url or "") if name in declared}

    def list_url_warnings(self) -> list[str]:
        """Warn of braces in the URL and the headers that nothing fills."""
        unfilled = [
            f"headers.{name}: it is sent as it stands. An expression there can read only "
            "user, context and secrets."
            for name, value in self.headers.items()
            if "{{" in (text := value.get_secret_value()) and not reads_identity(text)
        ]
        filled = self.url_arguments
        rest = PLACEHOLDER.sub(lambda m: m[1] if m[1] in filled else m[0], self.url or "")
        braces = _BRACES.search(rest)
        if not braces:
            return unfilled
        return [
            *unfilled,
            f"url: {braces[0][:80]} is sent as it stands. For an argument, write {{NAME}} with a "
            "name from the parameters' properties; for a brace itself, write %7B or %7D.",
        ]

    def build_spec(self) -> ActionSpec:
        declared = {name: getattr(self, name) for name in DeclaredAction.model_fields}
        return ActionSpec(kind=self.kind, **declared)


class ActionConfig(ActionDefinition, TenantScoped):
    """An action in the configuration."""
