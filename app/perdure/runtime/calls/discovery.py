"""Granting an execution its actions, and asking MCP servers which tools they have.

A plan pins what the configuration says of them. The first worker asks for the rest, and journals it
as `tools`, so that the model is shown the same ones from then on.
"""

from collections.abc import Mapping, Sequence

from perdure.core.codec import Json
from perdure.core.errors import Failure, describe_unknown
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import ActionSpec, GrantedAction, ResourceUnavailable
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READ_ARTIFACT_NAME
from perdure.runtime.actions.names import WILDCARD, expand_wildcards, get_server_name
from perdure.runtime.actions.policy import Policy
from perdure.runtime.context import ExecutionContext


async def grant_actions(
    context: ExecutionContext,
    pinned: Mapping[str, ActionSpec],
    policies: Sequence[Policy],
    step: str = "tools",
) -> dict[str, GrantedAction]:
    """Pair each pinned action with the current one, under the tenant's policy and these."""
    catalog = context.catalog
    specs = await _discover_tools(context, {READ_ARTIFACT_NAME: READ_ARTIFACT.spec, **pinned}, step)
    faced = [policy for policy in (catalog.policy, *policies) if policy]
    return {
        name: GrantedAction(name, spec, catalog.action(name), faced, catalog.hooks)
        for name, spec in specs.items()
    }


async def _discover_tools(
    context: ExecutionContext, pinned: Mapping[str, ActionSpec], step: str
) -> dict[str, ActionSpec]:
    """Return the plan's actions, with those of servers filled in. Raises a Failure."""
    wanted = {name: spec for name, spec in pinned.items() if spec.kind == "mcp"}
    if not wanted:
        return dict(pinned)

    async def list_tools() -> Json:
        record = ActionRecord(id="", step=step, action="", arguments=None, status="running")
        offered: dict[str, ActionSpec] = {}
        try:
            for server in dict.fromkeys(map(get_server_name, wanted)):
                action_context = context.open_action_context(record, step)
                offered |= await context.catalog.tools(server, action_context)
        except ResourceUnavailable as error:
            raise Failure(str(error), code=ResourceUnavailable.code) from None
        for name in wanted.keys() - offered.keys():
            if not name.endswith(WILDCARD):
                raise Failure(describe_unknown("action", name, offered), code="unknown_action")
        return {name: fill_in(name, offered[name]) for name in expand_wildcards(wanted, offered)}

    def fill_in(name: str, tool: ActionSpec) -> Json:
        listed = {"description": tool.description, "parameters": tool.parameters}
        return wanted.get(name, tool).written() | listed

    tools = await context.run.step(step, list_tools)
    others = {name: spec for name, spec in pinned.items() if name not in wanted}
    return others | {name: ActionSpec.model_validate(spec) for name, spec in tools.items()}
