"""The configuration's tools: MCP servers, the sandbox, and the other built-in actions."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from perdure.config.mcp_compat import normalize_server
from perdure.config.models import HeaderName, HeaderValue, TenantScoped, Url
from perdure.config.profiles import Positive
from perdure.core.codec import Json, as_text
from perdure.core.models import Seconds, StrictModel, Switch
from perdure.core.records import Effect
from perdure.runtime.actions.action import DAY, ActionRules
from perdure.runtime.actions.identity import Bindings

SandboxProviderName = Literal[
    "bubblewrap", "landlock", "gvisor", "docker", "seatbelt", "trusted_local"
]
Language = Literal["python", "shell", "node"]
CommandArgument = Annotated[str, BeforeValidator(as_text), Field(pattern=r"^[^\x00]*$")]
"""YAML makes a number of `8080`."""
Environment = dict[
    Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[SecretStr, BeforeValidator(as_text)]
]
McpServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$", max_length=40)]
HOUR = 3600


class ToolConfig(ActionRules, TenantScoped):
    """What every configured tool has: its rules, and its tenants."""

    def dump_rules(self) -> dict[str, Json]:
        return self.model_dump(include=set(ActionRules.model_fields))


class ProgramConfig(StrictModel):
    """The arguments and the variables of a program that Perdure starts."""

    args: list[CommandArgument] = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)

    def reveal_environment(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.env.items()}


class McpTool(ActionRules):
    """The rules for one MCP tool, or for all of a server's."""

    effect: Effect = "write"
    timeout: Seconds = 60
    show_images: bool = False
    bind: Bindings = Field(default_factory=dict)


class McpServerRules(McpTool):
    """All that is said of an MCP server, except how to reach it."""

    scope: Literal["tenant", "execution"] = "tenant"
    start_timeout: Seconds = 60
    question_timeout: Seconds = HOUR
    sign_in_timeout: Seconds = DAY
    tools: dict[str, McpTool] = Field(
        default_factory=dict,
        description="By the server's own names: what differs for single tools.",
    )
    disabled_tools: list[str] = Field(default_factory=list)
    use_instructions: bool = Field(True, description="Give the model the server's instructions.")
    search_above: Annotated[int, Field(ge=0)] | None = Field(
        64, description="An agent with more actions than this searches for the server's tools."
    )


class McpOAuth(StrictModel):
    """How Perdure gets the tokens for an MCP server."""

    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    issuer: Url | None = Field(None, description="The authorization server.")
    client_id: str | None = Field(None, description="Without one, Perdure registers itself.")
    client_secret: SecretStr | None = None
    private_key: SecretStr | None = Field(None, description="In PEM, for `private_key_jwt`.")
    signing_algorithm: Literal["RS256", "PS256", "ES256", "ES384", "EdDSA"] = "RS256"
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] | None = None
    resource: Url | None = Field(None, description="If the server's metadata names another URL.")

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        has_credential = bool(self.client_secret or self.private_key)
        if self.client_secret and self.private_key:
            raise ValueError("give a client_secret or a private_key, not both")
        if not self.needs_consent and not has_credential:
            raise ValueError("client_credentials needs a client_secret or a private_key")
        if has_credential and not self.client_id:
            raise ValueError("give the client_id")
        if self.client_id and not self.issuer:
            raise ValueError("give the issuer, which alone is sent this client's credentials")
        return self

    @property
    def needs_consent(self) -> bool:
        return self.grant == "authorization_code"

    def reveal(self) -> dict[str, Json]:
        given = {name: value for name, value in self if value is not None}
        return {
            name: value.get_secret_value() if isinstance(value, SecretStr) else value
            for name, value in given.items()
        }


def _check_oauth(oauth: McpOAuth | None, url: str | None, headers: Iterable[str]) -> None:
    if oauth and not url:
        raise ValueError("oauth is for a server with a url")
    if oauth and "authorization" in map(str.lower, headers):
        raise ValueError("give oauth or an Authorization header, not both")


class McpServerDefinition(McpServerRules):
    """An MCP server as a tenant defines it over the API."""

    type: Literal["http", "sse"] | None = Field(None, description="`sse` if the URL ends in that.")
    url: Url
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    oauth: Switch[McpOAuth] = None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        _check_oauth(self.oauth, self.url, self.headers)
        return self

    def reveal_address(self) -> dict[str, Json]:
        """Return the fields that say how to reach it, with their secrets."""
        address: dict[str, Json] = normalize_server({"type": self.type, "url": self.url})
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        return address | {"headers": headers, "oauth": self.oauth and self.oauth.reveal()}


class McpServerConfig(McpServerRules, ToolConfig, ProgramConfig):
    """One entry of `mcp_servers`."""

    type: Literal["stdio", "http", "sse"]
    command: CommandArgument | None = None
    cwd: CommandArgument | None = None
    url: Url | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    oauth: Switch[McpOAuth] = None
    disabled: bool = False

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        fits_its_type = (self.type == "stdio") == (self.command is not None)
        if not fits_its_type or bool(self.command) == bool(self.url):
            raise ValueError("give a command for stdio, or else a url")
        _check_oauth(self.oauth, self.url, self.headers)
        return self


def _as_prefixes(servers: dict[str, McpServerConfig]) -> dict[str, McpServerConfig]:
    """Turn the servers' names into prefixes.

    Each name begins its tools' names, which providers restrict.
    """
    enabled = {name: server for name, server in servers.items() if not server.disabled}
    prefixes = {re.sub(r"[^A-Za-z0-9-]+", "_", n).strip("_")[:40]: s for n, s in enabled.items()}
    if len(prefixes) < len(enabled) or "" in prefixes:
        raise ValueError("the servers' names must differ in their letters and digits")
    return prefixes


McpServers = Annotated[
    dict[str, Annotated[McpServerConfig, BeforeValidator(normalize_server)]],
    AfterValidator(_as_prefixes),
]


class AcpAgentConfig(ToolConfig, ProgramConfig):
    """One entry of `acp_agents`."""

    command: CommandArgument
    description: str = "Hand a job to a coding agent, which works on the workspace's files."
    timeout: Seconds = 1800
    question_timeout: Seconds = HOUR
    auth_method: str | None = None
    """The id of one of the ways to sign in that the agent offers."""


class A2aAgentConfig(ToolConfig):
    """One entry of `a2a_agents`."""

    url: Url = Field(description="Its base URL, under which its card is.")
    description: str = Field(min_length=1, description="Tells a model what the agent is for.")
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    effect: Effect = "write"
    timeout: Seconds = 1800


class SandboxLimits(StrictModel):
    seconds: Annotated[float, Field(gt=0, le=86_400)] = 30
    memory_mb: Annotated[int, Field(ge=32)] = 512
    processes: Positive = 64
    output_bytes: Annotated[int, Field(ge=1, le=1 << 20)] = 1 << 20
    disk_mb: Positive = 256
    """For the workspace's files, and again for what a run adds."""
    concurrency: Positive = 8


class DockerConfig(StrictModel):
    image: Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")] = "python:3.13-slim"
    pull: Literal["never", "if_missing", "always"] = "if_missing"
    runtime: CommandArgument | None = None


class SandboxConfig(ToolConfig):
    """The configuration's `sandbox`."""

    providers: list[SandboxProviderName] = Field(
        default=["bubblewrap", "landlock", "seatbelt"], min_length=1
    )
    isolation: Literal["preferred", "required"] = "preferred"
    network: bool = False
    allow_unix_sockets: bool = False
    limits: SandboxLimits = SandboxLimits()
    commands: list[Annotated[str, Field(pattern=r"\S")]] | None = None
    """All that `shell` may run: programs, each perhaps with its first arguments."""
    python: CommandArgument = "python3"
    node: CommandArgument = "node"
    read_only: list[Annotated[str, Field(pattern=r"^/[^\x00]*$")]] = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)
    docker: DockerConfig = DockerConfig()

    def resolve_paths(self, folder: Path) -> Self:
        """Return a copy with full paths for those of its interpreters that are given by a path."""
        programs = {"python": self.python, "node": self.node}
        return self.model_copy(
            update={
                name: os.path.abspath(folder / os.path.expanduser(program))
                for name, program in programs.items()
                if "/" in program
            }
        )

    @property
    def is_closed(self) -> bool:
        """Whether code can change nothing but the workspace."""
        return not (self.network or self.allow_unix_sockets or "trusted_local" in self.providers)


class ComputeConfig(ToolConfig):
    seconds: Annotated[float, Field(gt=0, le=600)] = 5
    memory_mb: Positive = 128


class SqliteConfig(ToolConfig):
    writable: bool = False
    max_rows: Positive = 1000
    max_file_mb: Positive = 256
    seconds: Annotated[float, Field(gt=0, le=600)] = 10


class BrowseConfig(ToolConfig):
    max_chars: Annotated[int, Field(ge=100, le=1_000_000)] = 16_000
    timeout: Seconds = 60
    chromium: bool | str | None = None
    """Its path; or whether to insist on it. By default, it is used if it is found."""


class SearchEngineConfig(StrictModel):
    """One web search engine, and how it is reached."""

    engine: str = "searxng"
    url: Url | None = None
    api_key: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.engine == "searxng" and self.url is None:
            raise ValueError("give the url of your SearXNG")
        if self.engine in ("brave", "tavily") and self.api_key is None:
            raise ValueError(f"{self.engine} needs an api_key")
        return self


class SearchConfig(ToolConfig, SearchEngineConfig):
    """The `search` action: its engine, and those to try if that fails or finds nothing."""

    timeout: Seconds = 30
    fallback: list[
        Annotated[
            SearchEngineConfig,
            BeforeValidator(lambda given: {"engine": given} if isinstance(given, str) else given),
        ]
    ] = Field(default_factory=list, max_length=10)
