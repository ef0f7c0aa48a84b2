"""What a caller asks for, and the part of it that a stored agent can say in advance."""

from pydantic import Field, field_validator

from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import unknown


class Work(AgentSpec):
    metadata: dict[str, Json] = Field(default_factory=dict, description="The caller's own labels.")


class ExecutionRequest(Work):
    agent: str | None = Field(
        None, max_length=100, description="A stored agent: `name` or `name@revision`."
    )


class AgentDefinition(Work):
    description: str = ""
    overridable: list[str] = Field(
        default_factory=list, description="Further fields that a key with bounds may set."
    )

    @field_validator("overridable")
    @classmethod
    def _are_fields(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in Work.model_fields:
                raise ValueError(unknown("field", name, Work.model_fields))
        return names
