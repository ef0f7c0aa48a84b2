"""/v1/agents"""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from perdure.api.routing import Call, GatedRoute, Limit, Page, needs, page, reply
from perdure.runtime.core.declared import NAME_PATTERN
from perdure.runtime.request import AgentDefinition
from perdure.services.definitions import Definition

router = APIRouter(prefix="/v1/agents", tags=["agents"], route_class=GatedRoute)

Name = Annotated[str, Path(pattern=NAME_PATTERN)]


@router.put("/{name}", response_model=Definition, openapi_extra=needs("define"))
async def put_agent(call: Call, name: Name, agent: AgentDefinition) -> Response:
    """Store a new revision, unless it equals the latest."""
    services, tenant = call.services, call.caller.tenant
    await services.executions.planner.check_agent(tenant, agent)
    return reply(await services.agents.put(tenant, name, agent))


@router.get("", response_model=Page[Definition], openapi_extra=needs("read", "define"))
async def list_agents(call: Call, cursor: str = "", limit: Limit = 100) -> Response:
    """The latest revision of each, by name."""
    found = await call.services.agents.search(call.caller.tenant, cursor, limit + 1)
    return reply(page(found, limit, lambda agent: agent.name))


@router.get("/{name}", response_model=Definition, openapi_extra=needs("read", "define"))
async def get_agent(call: Call, name: str) -> Response:
    """By `name` or `name@revision`."""
    return reply(await call.services.agents.get(call.caller.tenant, name))


@router.delete("/{name}", response_model=Definition, openapi_extra=needs("define"))
async def retire_agent(call: Call, name: Name) -> Response:
    """No new execution can use any of its revisions. Those under way go on."""
    return reply(await call.services.agents.retire(call.caller.tenant, name))
