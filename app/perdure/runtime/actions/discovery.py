"""Actions that only a server can list: its tools, named `SERVER__TOOL`, or all as `SERVER__*`.

A plan pins what the configuration says of them. The first worker asks for the rest, and journals it
as `tools`, so that the model is shown the same ones from then on.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

from perdure.runtime.actions.action import ActionSpec, ResourceUnavailable
from perdure.runtime.actions.desk import Desk, Home
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Failure, unknown
from perdure.runtime.core.records import ActionRecord

SEPARATOR, EVERY = "__", "__*"
ListTools = Callable[[str, Desk], Awaitable[Mapping[str, ActionSpec]]]
"""From a server's name to its actions. Raises ResourceUnavailable."""


def server_of(action: str) -> str:
    return action.partition(SEPARATOR)[0]


def is_among(action: str, listed: Collection[str]) -> bool:
    return action in listed or (SEPARATOR in action and server_of(action) + EVERY in listed)


def expanded(listed: Collection[str], known: Iterable[str]) -> list[str]:
    if not any(name.endswith(EVERY) for name in listed):
        return list(listed)
    return [name for name in known if is_among(name, listed)]


async def discovered(
    home: Home, pinned: Mapping[str, ActionSpec], list_tools: ListTools
) -> dict[str, ActionSpec]:
    """The plan's actions, with those of servers filled in. Raises a Failure."""
    wanted = {name: spec for name, spec in pinned.items() if spec.kind == "mcp"}

    async def ask() -> Json:
        await home.run.may_start()
        record = ActionRecord(id="", step="tools", action="", arguments=None, status="running")
        offered: dict[str, ActionSpec] = {}
        try:
            for server in dict.fromkeys(map(server_of, wanted)):
                offered |= await list_tools(server, Desk(home, record, "tools"))
        except ResourceUnavailable as error:
            raise Failure(str(error), code=ResourceUnavailable.code) from None
        for name in wanted.keys() - offered.keys():
            if not name.endswith(EVERY):
                raise Failure(unknown("action", name, offered), code="unknown_action")
        return {name: filled_in(name, offered[name]) for name in expanded(wanted, offered)}

    def filled_in(name: str, tool: ActionSpec) -> Json:
        listed = {"description": tool.description, "parameters": tool.parameters}
        return wanted.get(name, tool).written() | listed

    await home.run.journal.load(["tools"])
    tools = await home.run.step("tools", ask)
    others = {name: spec for name, spec in pinned.items() if name not in wanted}
    return others | {name: ActionSpec.model_validate(spec) for name, spec in tools.items()}
