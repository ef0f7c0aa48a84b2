"""The configuration file."""

import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.config.models import HeaderName, HeaderValue, KeyPoolConfig, ModelConfig, Shared, Url
from perdure.config.retrieval import RetrievalConfig
from perdure.runtime.actions.action import ActionName, ActionSpec
from perdure.runtime.core.declared import Declared, Name
from perdure.runtime.core.errors import unknown
from perdure.runtime.request import AgentDefinition, FlowDefinition


class ActionConfig(ActionSpec, Shared):
    kind: Literal["http", "client"] = "http"
    url: Url | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_an_address_if_http(self) -> Self:
        if (self.kind == "http") != (self.url is not None):
            raise ValueError("an http action needs a url, and a client action has none")
        return self

    def spec(self) -> ActionSpec:
        return ActionSpec(**{name: getattr(self, name) for name in ActionSpec.model_fields})


class AgentConfig(AgentDefinition, Shared):
    pass


class FlowConfig(FlowDefinition, Shared):
    pass


def _check_destination(entry: str) -> str:
    try:
        return str(ipaddress.ip_network(entry, strict=False))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?([\w-]+\.)*[\w-]*[a-z][\w-]*\.?", entry, re.I | re.ASCII):
            raise ValueError("write a host name, an address or a range, with no port") from None
        return entry.lower().rstrip(".")


class EgressConfig(Declared):
    allow: list[Annotated[str, AfterValidator(_check_destination)]] = Field(default_factory=list)


class Config(Declared):
    default_model: str | None = None
    models: dict[Annotated[str, Field(min_length=1, max_length=200)], ModelConfig] = Field(
        default_factory=dict
    )
    key_pools: dict[Name, KeyPoolConfig] = Field(default_factory=dict)
    egress: EgressConfig = EgressConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    actions: dict[ActionName, ActionConfig] = Field(default_factory=dict)
    agents: dict[Name, AgentConfig] = Field(default_factory=dict)
    flows: dict[Name, FlowConfig] = Field(default_factory=dict)
    plugins: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _names_known_models(self) -> Self:
        named = [("default_model", self.default_model)] if self.default_model else []
        for alias, model in self.models.items():
            named += [(f"models.{alias}.fallback", other) for other in model.fallback]
            if model.key_pool is not None and model.key_pool not in self.key_pools:
                problem = unknown("key pool", model.key_pool, self.key_pools)
                raise ValueError(f"models.{alias}.key_pool: {problem}")
        for place, alias in named:
            if alias not in self.models:
                raise ValueError(f"{place}: {unknown('model', alias, self.models)}")
        return self
