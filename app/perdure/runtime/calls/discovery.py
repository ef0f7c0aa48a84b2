"""Granting an execution its actions, and asking MCP servers which tools they have.

A plan pins what the configuration says of them. The first worker asks for the rest, and journals
it, so that the model is shown the same from then on:

    tools                       each tool's spec, and under `SERVER__*` that server's notes
    tools/SERVER/sign_in/N      an inbox item, if the server wanted a person to sign in first

Earlier releases journaled no notes, so their executions are shown all tools and no instructions.
"""

from collections.abc import Mapping, Sequence
from itertools import count

from perdure.core.codec import Json
from perdure.core.errors import Failure, describe_unknown
from perdure.core.records import ActionRecord, InboxItem
from perdure.runtime.actions.action import (
    ActionSpec,
    GrantedAction,
    ResourceUnavailable,
    ServerListing,
    ServerNotes,
    SignInRequired,
)
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READ_ARTIFACT_NAME
from perdure.runtime.actions.names import WILDCARD, expand_wildcards, get_server_name
from perdure.runtime.actions.policy import Policy
from perdure.runtime.calls import sign_in
from perdure.runtime.calls.approval import CallRefused
from perdure.runtime.context import ExecutionContext


async def grant_actions(
    context: ExecutionContext,
    pinned: Mapping[str, ActionSpec],
    policies: Sequence[Policy],
    step: str = "tools",
) -> dict[str, GrantedAction]:
    """Pair each pinned action with the current one, under the tenant's policy and these."""
    catalog = context.catalog
    faced = [policy for policy in (catalog.policy, *policies) if policy]
    specs = {READ_ARTIFACT_NAME: READ_ARTIFACT.spec, **pinned}
    granted = {
        name: GrantedAction(name, spec, catalog.action(name), faced, catalog.hooks)
        for name, spec in specs.items()
        if spec.kind != "mcp"
    }
    wanted = {name: spec for name, spec in specs.items() if name not in granted}
    if not wanted:
        return granted
    found = await context.run.step(step, lambda: _discover_tools(context, wanted, step))
    for name, written in found.items():
        if not name.endswith(WILDCARD):
            notes = ServerNotes(**found.get(get_server_name(name) + WILDCARD, {}))
            granted[name] = GrantedAction(
                name,
                ActionSpec.model_validate(written),
                catalog.action(name),
                faced,
                catalog.hooks,
                instructions=notes.instructions,
                search_above=None if name in wanted else notes.search_above,
            )
    return granted


async def _discover_tools(
    context: ExecutionContext, wanted: Mapping[str, ActionSpec], step: str
) -> dict[str, Json]:
    """Return the journal's entry for these tools. Raises a Failure."""
    offered: dict[str, ActionSpec] = {}
    entry: dict[str, Json] = {}
    for server in dict.fromkeys(map(get_server_name, wanted)):
        try:
            listing = await _list_tools(context, server, step)
        except ResourceUnavailable as error:
            raise Failure(str(error), code=ResourceUnavailable.code) from None
        except CallRefused as refusal:
            message = f"The MCP server {server} cannot be used. {refusal.error.message}"
            raise Failure(message, code=ResourceUnavailable.code) from None
        offered |= listing.tools
        entry[server + WILDCARD] = listing.notes._asdict()
    for name in wanted.keys() - offered.keys():
        if not name.endswith(WILDCARD):
            raise Failure(describe_unknown("action", name, offered), code="unknown_action")
    for name in expand_wildcards(wanted, offered):
        tool = offered[name]
        listed = {"description": tool.description, "parameters": tool.parameters}
        entry[name] = wanted.get(name, tool).written() | listed
    return entry


async def _list_tools(context: ExecutionContext, server: str, step: str) -> ServerListing:
    """List a server's tools, after any sign-in. Raises ResourceUnavailable or CallRefused."""
    record = ActionRecord(id="", step=step, action="", arguments=None, status="running")
    journal = context.run.journal
    sign_ins = 0
    for number in count(1):
        name = f"{step}/{server}/sign_in/{number}"
        if (asked := journal.get(f"{name}/asked")) is not None:
            item = InboxItem.model_validate(asked)
        elif journal.get(name) is not None:
            continue  # the execution that this one was forked from had it answered
        else:
            action_context = context.open_action_context(record, step)
            try:
                return await context.catalog.tools(server, action_context)
            except SignInRequired as required:
                if sign_ins >= sign_in.MAX_SIGN_INS:
                    message = f"The server still asks for a sign-in, after {sign_ins} of them."
                    raise CallRefused(sign_in.CODE, message) from None
                item = sign_in.build_sign_in(action_context, name, required)
        sign_ins += 1
        await sign_in.wait_for_sign_in(context.run, name, item)
        await context.identity.refresh()
    raise AssertionError("unreachable")
