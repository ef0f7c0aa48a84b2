"""Which of the workspace's actions a worker is shown, and how briefly."""

from collections.abc import Mapping, Sequence

from perdure.core.codec import Json
from perdure.core.messages import Message, Tool
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.tasks.state import TaskState


def _tool(name: str, description: str, required: Sequence[str], **optional: Json) -> Tool:
    properties = {each: {"type": "string"} for each in required} | optional
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return Tool(name=f"workspace_{name}", description=description, parameters=parameters)


_TEXT = {"type": "string"}
_BRIEF = {
    tool.name: tool
    for tool in (
        _tool("retrieve", "Search the documents by meaning.", ["query"]),
        _tool("grep", "Find the lines that hold an exact text.", ["pattern"]),
        _tool("glob", "List files.", [], pattern=_TEXT, after=_TEXT),
        _tool(
            "read",
            "Read a file by path, or a record by id.",
            [],
            path=_TEXT,
            id=_TEXT,
            offset={"type": "integer"},
        ),
        _tool(
            "write",
            "Write a file too long for your report in parts. Replacing takes its expected_sha256.",
            ["path", "content"],
            mode={"enum": ["replace", "append"]},
            expected_sha256=_TEXT,
        ),
        _tool("edit", "Replace an exact text in a file.", ["path", "old", "new"]),
    )
}


def has_tools(task: TaskState) -> bool:
    """Tell whether a worker needs any tool, or has all before it that it could read."""
    unshown = task.board.unshown
    spec = task.spec
    has_own = spec.actions or spec.skills or spec.delegates
    return bool(unshown is None or not unshown.is_empty or has_own)


class BriefToolsHook(AgentHook):
    """Hides the workspace's actions that a worker has no use for. It can still call them."""

    def __init__(self, task: TaskState) -> None:
        self._task = task

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        task = self._task
        for name, tool in _BRIEF.items():
            if toolset.find(name) and not is_among(name, task.spec.actions):
                toolset.redescribe(tool)
                if not self._is_useful(name):
                    toolset.set_hidden(name, True)
        return {}

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        """Show what it has called, since providers refuse a call to a tool that is not listed."""
        for name in _BRIEF.keys() & {result.record.action for result in results}:
            if toolset.find(name):
                toolset.set_hidden(name, False)
        return []

    def _is_useful(self, name: str) -> bool:
        task = self._task
        unshown = task.board.unshown
        assert unshown
        if name in ("workspace_write", "workspace_edit"):
            return has_tools(task)
        if name == "workspace_glob":
            return unshown.has_more
        return not unshown.is_empty
