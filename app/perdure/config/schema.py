"""The configuration file."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.config.actions import ActionConfig
from perdure.config.models import KeyPoolConfig, ModelConfig, TenantScoped
from perdure.config.oidc import OidcConfig
from perdure.config.resources import (
    A2aAgentConfig,
    AcpAgentConfig,
    BrowseConfig,
    ComputeConfig,
    McpServers,
    SandboxConfig,
    SearchConfig,
    SqliteConfig,
)
from perdure.config.retrieval import RetrievalConfig
from perdure.config.skills import SkillsConfig
from perdure.core.errors import describe_unknown
from perdure.core.models import Name, StrictModel, Switch
from perdure.runtime.actions.action import ActionName
from perdure.runtime.actions.policy import Rule
from perdure.runtime.request import AgentDefinition, FlowDefinition


class TenantRule(Rule, TenantScoped):
    """A rule of the configuration's `policy`."""


class AgentConfig(AgentDefinition, TenantScoped):
    """An agent in the configuration."""


class FlowConfig(FlowDefinition, TenantScoped):
    """A flow in the configuration."""


def _check_destination(entry: str) -> str:
    try:
        return str(ipaddress.ip_network(entry, strict=False))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?([\w-]+\.)*[\w-]*[a-z][\w-]*\.?", entry, re.I | re.ASCII):
            raise ValueError("write a host name, an address or a range, with no port") from None
        return entry.lower().rstrip(".")


class EgressConfig(StrictModel):
    allow: list[Annotated[str, AfterValidator(_check_destination)]] = Field(default_factory=list)


_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


def _normalize_origin(origin: str) -> str:
    if origin == "*":
        return origin
    match = _ORIGIN.fullmatch(origin.lower())
    if match is None:
        raise ValueError("write an origin such as https://app.example.com, with no path; or *")
    scheme, host, port = match.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _USUAL_PORTS.get(scheme)) else f":{port}")


class CorsConfig(StrictModel):
    """Which web pages may read the API's replies."""

    origins: list[Annotated[str, AfterValidator(_normalize_origin)]] = Field(default_factory=list)


Days = Annotated[float, Field(gt=0, le=36_500, strict=True)]


class RetentionConfig(StrictModel):
    """How long things are kept. By default, for ever."""

    execution_days: Days | None = Field(None, description="After an execution has ended.")
    session_days: Days | None = Field(None, description="After a session's last turn began.")
    audit_days: Days | None = Field(None, description="After an entry was written.")


class Config(StrictModel):
    """The whole configuration file."""

    default_model: str | None = None
    models: dict[Annotated[str, Field(min_length=1, max_length=200)], ModelConfig] = Field(
        default_factory=dict
    )
    key_pools: dict[Name, KeyPoolConfig] = Field(default_factory=dict)
    egress: EgressConfig = EgressConfig()
    cors: CorsConfig = CorsConfig()
    oidc: OidcConfig | None = None
    retention: RetentionConfig = RetentionConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    actions: dict[ActionName, ActionConfig] = Field(default_factory=dict)
    mcp_servers: McpServers = Field(default_factory=dict)
    a2a_agents: dict[ActionName, A2aAgentConfig] = Field(default_factory=dict)
    acp_agents: dict[ActionName, AcpAgentConfig] = Field(default_factory=dict)
    sandbox: Switch[SandboxConfig] = None
    compute: Switch[ComputeConfig] = None
    sqlite: Switch[SqliteConfig] = None
    browse: Switch[BrowseConfig] = None
    search: SearchConfig | None = None
    skills: SkillsConfig = SkillsConfig()
    policy: list[TenantRule] = Field(default_factory=list)
    agents: dict[Name, AgentConfig] = Field(default_factory=dict)
    flows: dict[Name, FlowConfig] = Field(default_factory=dict)
    plugins: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_known_models(self) -> Self:
        named = [("default_model", self.default_model)] if self.default_model else []
        for alias, model in self.models.items():
            named += [(f"models.{alias}.fallback", other) for other in model.fallback]
            if model.key_pool is not None and model.key_pool not in self.key_pools:
                problem = describe_unknown("key pool", model.key_pool, self.key_pools)
                raise ValueError(f"models.{alias}.key_pool: {problem}")
        for location, alias in named:
            if alias not in self.models:
                raise ValueError(f"{location}: {describe_unknown('model', alias, self.models)}")
        return self
