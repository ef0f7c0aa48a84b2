"""A coding agent on the official SDK. With permission, it writes its task after `notes.txt`."""

import asyncio
import os
from pathlib import Path

import acp
from acp.schema import (
    AgentMessageChunk,
    Implementation,
    InitializeResponse,
    NewSessionResponse,
    PermissionOption,
    PromptResponse,
    TextContentBlock,
    ToolCallStart,
    ToolCallUpdate,
)


class Coder:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        info = Implementation(name="scribe", version="1")
        self.needs_key = "NEEDS_KEY" in os.environ
        methods = [{"id": "api-key", "name": "A key"}] * self.needs_key
        return InitializeResponse(
            protocol_version=protocol_version, agent_info=info, auth_methods=methods
        )

    async def authenticate(self, method_id, **_):
        self.needs_key = method_id != "api-key"

    async def new_session(self, cwd, **_):
        if self.needs_key:
            raise acp.RequestError.auth_required()
        self.folder = Path(cwd)
        return NewSessionResponse(session_id="one")

    async def prompt(self, session_id, prompt, **_):
        if prompt[0].text == "crash":
            os._exit(1)
        await self.client.session_update(
            session_id, ToolCallStart(tool_call_id="1", title="Edit notes.txt", kind="edit")
        )
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
        answer = await self.client.request_permission(
            session_id=session_id, tool_call=ToolCallUpdate(tool_call_id="1"), options=options
        )
        if (chosen := answer.outcome.option_id).startswith("allow"):
            with (self.folder / "notes.txt").open("a") as notes:
                notes.write(prompt[0].text)
        await self.client.session_update(
            session_id, AgentMessageChunk(content=TextContentBlock(text=chosen))
        )
        return PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Coder()))
