"""What a model is asked to do: the parts that requests, stored agents and agent steps share."""

from typing import Literal

from pydantic import Field

from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.models.budget import Limits
from perdure.runtime.output.spec import OutputSpec


class PastMessage(Declared):
    role: Literal["system", "user", "assistant"]
    content: Json


class AgentSpec(Declared):
    model: str | None = Field(None, description="An alias from the configuration's `models`.")
    system: Json = None
    info: Json = None
    instruct: Json = None
    examples: Json = None
    input: Json = None
    history: list[PastMessage] = Field(default_factory=list)
    options: dict[str, Json] = Field(
        default_factory=dict, description="Sampling options, and any others that the alias allows."
    )
    output: OutputSpec | None = None
    actions: list[str] = Field(default_factory=list)
    strategy: Literal["auto", "direct"] = "auto"
    limits: Limits = Limits()
