"""/v1/users, and /v1/executions/{id}/secrets"""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Response

from perdure.core.models import StrictModel
from perdure.core.records import Record
from perdure.core.users import UserId
from perdure.features.access.service import Token, UserTokenRequest
from perdure.features.deletion.users import DeletedUser
from perdure.features.users.service import User, UserLimits
from perdure.features.workspaces.api.shared import reply_with_records
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    PositionCursor,
    reply,
    requires_scope,
)
from perdure.runtime.request import Secrets, reveal
from perdure.runtime.workspace.contents import Precondition, WorkspaceRecord
from perdure.runtime.workspace.queries import Filters

router = APIRouter(prefix="/v1", tags=["users"], route_class=AuthedRoute)

UserOrAll = Annotated[
    Literal["*"] | UserId, Path(description="`*`: every user with no limits of their own.")
]
_ADMIN = requires_scope("admin")


class Renewal(StrictModel):
    secrets: Secrets


class HeldSecrets(Record):
    names: list[str]


@router.post("/users/{user}/tokens", response_model=Token, openapi_extra=requires_scope("run"))
async def create_user_token(
    request: AuthedRequest, user: UserId, body: UserTokenRequest
) -> Response:
    """Make a bearer token with which a browser acts as that user, and for nobody else."""
    return reply(await request.api_keys.issue_user_token(request.caller, user, body))


@router.get("/users/{user}", response_model=User, openapi_extra=requires_scope("read"))
async def get_user(request: AuthedRequest, user: UserOrAll) -> Response:
    """Return a user's limits, and how near the user is to them."""
    return reply(await request.services.users.describe(request.caller.tenant, user))


@router.delete("/users/{user}", response_model=DeletedUser, openapi_extra=_ADMIN)
async def delete_user(request: AuthedRequest, user: UserId) -> Response:
    """Erase a user's tokens, schedules, executions, sessions and memories. Safe to repeat."""
    return reply(await request.services.user_deletion.delete(request.caller, user))


@router.put("/users/{user}/limits", response_model=User, openapi_extra=_ADMIN)
async def set_user_limits(request: AuthedRequest, user: UserOrAll, limits: UserLimits) -> Response:
    return reply(await request.services.users.set_limits(request.caller, user, limits))


@router.delete("/users/{user}/limits", response_model=User, openapi_extra=_ADMIN)
async def drop_user_limits(request: AuthedRequest, user: UserOrAll) -> Response:
    """Give a user the limits of `*` again."""
    return reply(await request.services.users.set_limits(request.caller, user, None))


@router.get(
    "/users/{user}/memories",
    response_model=Page[WorkspaceRecord],
    openapi_extra=requires_scope("read"),
)
async def list_user_memories(
    request: AuthedRequest, user: UserId, cursor: PositionCursor = 0, limit: Limit = 100
) -> Response:
    """List what is remembered of a user, newest first."""
    memory = request.services.sessions.open_user_memory(request.caller.tenant, user)
    return await reply_with_records(memory, Filters(), cursor, limit)


@router.delete(
    "/users/{user}/memories/{id}",
    response_model=WorkspaceRecord,
    openapi_extra=requires_scope("run"),
)
async def delete_user_memory(request: AuthedRequest, user: UserId, id: str) -> Response:
    memory = request.services.sessions.open_user_memory(request.caller.tenant, user)
    return reply(await memory.records.delete(id, Precondition()))


@router.put(
    "/executions/{id}/secrets", response_model=HeldSecrets, openapi_extra=requires_scope("run")
)
async def renew_secrets(request: AuthedRequest, id: str, body: Renewal) -> Response:
    """Replace some of the secrets of an execution that has not ended. Its next call uses them."""
    names = await request.services.secrets.renew(request.caller.tenant, id, reveal(body.secrets))
    return reply(HeldSecrets(names=names))
