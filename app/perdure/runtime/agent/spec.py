"""What a model is asked to do: the parts that requests, stored agents and agent steps share."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.core.codec import Json
from perdure.core.models import StrictModel, Switch
from perdure.runtime.actions.action import ActionName
from perdure.runtime.actions.policy import Policies
from perdure.runtime.agent.attachments import MAX_ATTACHMENTS, Attachment
from perdure.runtime.models.budget import Limits
from perdure.runtime.models.model import check_options
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.skills.skill import AutoAllow, SkillChars, SkillNames, SkillsMode
from perdure.runtime.workspace.queries import PromptRetrieve

Stage = Literal["researcher", "planner", "executor", "reflector", "verifier", "finalizer"]
AgentReferences = Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=50)]


class PastCall(StrictModel):
    """A call that the assistant made in an earlier message."""

    id: str
    name: ActionName
    arguments: Json = None


class PastMessage(StrictModel):
    """One message of a conversation that the caller keeps itself."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Json
    attachments: list[Attachment] = Field(default_factory=list, max_length=MAX_ATTACHMENTS)
    calls: list[PastCall] = Field(default_factory=list, description="Of an assistant's message.")
    call_id: str | None = Field(None, description="The call that a `tool` message answers.")

    @model_validator(mode="after")
    def _check_role(self) -> Self:
        if self.attachments and self.role != "user":
            raise ValueError("only a user's message has attachments")
        if any(each.path for each in self.attachments):
            raise ValueError("an earlier message's attachment has a url or data, and no path")
        if self.calls and self.role != "assistant":
            raise ValueError("only an assistant's message has calls")
        if (self.call_id is None) == (self.role == "tool"):
            raise ValueError("a tool message needs a call_id, and no other has one")
        return self


class CompactionSpec(StrictModel):
    """What happens to the part of a prompt that no longer fits the model's window."""

    summarize: bool = Field(False, description="Keep a running summary of what is dropped.")
    model: str | None = Field(None, description="Writes the summary. By default, the agent's.")

    @model_validator(mode="after")
    def _check_model_is_used(self) -> Self:
        if self.model is not None and not self.summarize:
            raise ValueError("a model is used only with summarize: true")
        return self


class AgentSpec(StrictModel):
    """An agent: its model, prompt, output, actions and limits."""

    model: str | None = Field(None, description="An alias from the configuration's `models`.")
    stage_models: dict[Stage, str] = Field(
        default_factory=dict, description="Aliases for the stages that should not use `model`."
    )
    system: Json = None
    info: Json = None
    instruct: Json = None
    examples: Json = None
    input: Json = None
    history: list[PastMessage] = Field(default_factory=list)
    attachments: list[Attachment] = Field(default_factory=list, max_length=MAX_ATTACHMENTS)
    retrieve: Switch[PromptRetrieve] = Field(
        None, description="Put the workspace's most relevant passages in the prompt; or `true`."
    )
    options: Annotated[dict[str, Json], AfterValidator(check_options)] = Field(
        default_factory=dict, description="Sampling options, and any others that the alias allows."
    )
    output: OutputSpec | None = None
    actions: list[str] = Field(default_factory=list)
    delegates: AgentReferences = Field(
        default_factory=list, description="Stored agents that it can call as tools."
    )
    handoffs: AgentReferences = Field(
        default_factory=list, description="Stored agents that it can pass the conversation to."
    )
    skills: SkillNames = Field(default_factory=list)
    skills_mode: SkillsMode = "model_decision"
    auto_allow: AutoAllow = False
    max_skill_chars: SkillChars = 100_000
    policy: Policies = Field(default_factory=list, description="Rules for its action calls.")
    strategy: Literal["auto", "direct", "loop", "flat", "taskboard"] = "auto"
    limits: Limits = Limits()
    compaction: CompactionSpec | None = None

    @property
    def skills_may_act(self) -> bool:
        return True

    @property
    def validating_actions(self) -> list[str]:
        return self.output.validating_actions if self.output else []

    def model_for(self, stage: Stage) -> str | None:
        """Return the alias of the model that serves that stage."""
        return self.stage_models.get(stage, self.model)
