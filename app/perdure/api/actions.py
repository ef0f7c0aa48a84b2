"""/v1/actions"""

from fastapi import APIRouter, Response

from perdure.api.routing import Call, GatedRoute, Limit, Page, needs, page, reply
from perdure.runtime.core.errors import NotFound
from perdure.services.definitions import Definition

router = APIRouter(prefix="/v1/actions", tags=["actions"], route_class=GatedRoute)


@router.get("", response_model=Page[Definition], openapi_extra=needs("read", "define"))
async def list_actions(call: Call, cursor: str = "", limit: Limit = 100) -> Response:
    """By name, without their addresses and credentials."""
    found = [action for name, action in sorted(_actions(call).items()) if name > cursor]
    return reply(page(found, limit, lambda action: action.name))


@router.get("/{name}", response_model=Definition, openapi_extra=needs("read", "define"))
async def get_action(call: Call, name: str) -> Response:
    if (action := _actions(call).get(name)) is None:
        raise NotFound(f"There is no action {name!r}.")
    return reply(action)


def _actions(call: Call) -> dict[str, Definition]:
    return {
        name: Definition(
            name=name,
            source="built_in" if action.spec.kind == "workspace" else "configuration",
            definition=action.spec.model_dump(),
        )
        for name, action in call.services.catalog.offer(call.caller.tenant).actions.items()
    }
