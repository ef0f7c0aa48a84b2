"""An agent that may have a goal, which makes it a task."""

from typing import Annotated

from pydantic import Field

from perdure.core.models import Name
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.workspace.names import FilePath, StoreName

Statement = Annotated[str, Field(max_length=20_000, pattern=r"\S")]
TASK_STRATEGIES = ("loop", "flat", "taskboard")
"""Those that only a task can have."""
_WORKSPACE_READ_ACTIONS = [f"workspace_{name}" for name in ("retrieve", "grep", "glob", "read")]


class TaskSpec(AgentSpec):
    """An agent with a workspace, and perhaps a goal."""

    goal: Statement | None = Field(None, description="Makes it a task, whose work is verified.")
    success_criteria: list[Statement] = Field(
        default_factory=list, max_length=50, description="By default, the goal is the only one."
    )
    deliverables: list[FilePath] = Field(default_factory=list, max_length=50)
    effort: Name = Field("medium", description="`low`, `medium`, `high`, or a plugin's.")
    workspace: StoreName | None = Field(None, description="By default, a private one.")

    @property
    def is_task(self) -> bool:
        """Whether it has a goal, or has what needs one and so takes its input for it."""
        needs_goal = self.success_criteria or self.deliverables
        return bool(self.goal or needs_goal or self.strategy in TASK_STRATEGIES)

    @property
    def skills_may_act(self) -> bool:
        """Whether its skills may add actions.

        A stage of a task that is given no actions must not gain any from a skill.
        """
        return not self.goal or bool(self.actions)

    @property
    def all_actions(self) -> list[str]:
        """Its actions, with those that a task is given by default.

        A task can always read its workspace, and write there if it has deliverables.
        """
        if not self.is_task:
            return self.actions
        actions = [*self.actions, *_WORKSPACE_READ_ACTIONS]
        if self.deliverables:
            actions += ["workspace_write", "workspace_edit"]
        return list(dict.fromkeys(actions))

    @property
    def pinned_actions(self) -> list[str]:
        """All its actions, and the one with which a task's host stores what a worker hands over."""
        return [*self.all_actions, "workspace_write"] if self.is_task else self.actions
