"""The Python client. It imports nothing of the server.

Start at `client.py`, then `runs.py`. The logic is written once, for asyncio; `blocking.py` runs it
on a thread of its own for programs that have no event loop.
"""

from perdure.client.answer import Update
from perdure.client.blocking import Client, Request, Run, Workspace
from perdure.client.client import AsyncClient, AsyncRequest
from perdure.client.errors import (
    ActionFailed,
    ClientError,
    ExecutionCancelled,
    ExecutionFailed,
    Refused,
    TimedOut,
    Unreachable,
)
from perdure.client.folders import CopyFailed, FolderCopy, Progress
from perdure.client.records import (
    Event,
    Execution,
    InboxItem,
    Key,
    Session,
    Source,
    Turn,
    User,
    Workflow,
)
from perdure.client.runs import AsyncRun
from perdure.client.skills import InstalledSkills, Skill, SkillDetails
from perdure.client.workspace_records import (
    Match,
    Passage,
    Retrieved,
    WorkspaceFile,
    WorkspaceRecord,
)
from perdure.client.workspaces import AsyncWorkspace

__all__ = [
    "ActionFailed",
    "AsyncClient",
    "AsyncRequest",
    "AsyncRun",
    "AsyncWorkspace",
    "Client",
    "ClientError",
    "CopyFailed",
    "Event",
    "Execution",
    "ExecutionCancelled",
    "ExecutionFailed",
    "FolderCopy",
    "InboxItem",
    "InstalledSkills",
    "Key",
    "Match",
    "Passage",
    "Progress",
    "Refused",
    "Request",
    "Retrieved",
    "Run",
    "Session",
    "Skill",
    "SkillDetails",
    "Source",
    "TimedOut",
    "Turn",
    "Unreachable",
    "Update",
    "User",
    "Workflow",
    "Workspace",
    "WorkspaceFile",
    "WorkspaceRecord",
]
