"""/v1/skills"""

from fastapi import APIRouter, Response

from perdure.config.skills import Source, Subpath
from perdure.features.skills.views import Installed, SkillDetails, SkillSummary, SourceReport
from perdure.http.routing import (
    BYTES,
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    needs,
    page,
    read_bytes,
    reply,
)

router = APIRouter(prefix="/v1", tags=["skills"], route_class=AuthedRoute)

_DEFINE = needs("define")
_SEE = needs("read", "define")
_ADMIN = needs("admin")


@router.get("/skills", response_model=Page[SkillSummary], openapi_extra=_SEE)
async def list_skills(call: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """The latest revision of each, by name."""
    found = await call.services.skills.search(call.caller.tenant, cursor, limit + 1)
    return reply(page(found, limit, lambda skill: skill.name))


@router.post("/skills", response_model=Installed, openapi_extra=_DEFINE)
async def install_skills(call: AuthedRequest, source: Source) -> Response:
    """From a git repository that `skills.allow` lists. A new revision is untrusted."""
    return reply(await call.services.skills.install(call.caller, source))


@router.post(
    "/skills/upload", response_model=Installed, openapi_extra=_DEFINE | {"requestBody": BYTES}
)
async def upload_skills(call: AuthedRequest, subpath: Subpath = "") -> Response:
    """The body is a zip, tar or tar.gz archive. A new revision is untrusted."""
    return reply(await call.services.skills.upload(call.caller, await read_bytes(call), subpath))


@router.get("/skills/{name}", response_model=SkillDetails, openapi_extra=_SEE)
async def get_skill(call: AuthedRequest, name: str) -> Response:
    """By `name` or `name@revision`."""
    return reply(await call.services.skills.get(call.caller.tenant, name))


@router.get(
    "/skills/{name}/files/{path:path}",
    response_class=Response,
    responses={200: BYTES},
    openapi_extra=_SEE,
)
async def get_skill_file(call: AuthedRequest, name: str, path: str) -> Response:
    content = await call.services.skills.read(call.caller.tenant, name, path)
    return Response(content, 200, {"x-content-type-options": "nosniff"}, "application/octet-stream")


@router.post("/skills/{name}/trust", response_model=SkillDetails, openapi_extra=_ADMIN)
async def trust_skill(call: AuthedRequest, name: str) -> Response:
    """By `name@revision`."""
    return reply(await call.services.skills.trust(call.caller, name))


@router.delete("/skills/{name}/trust", response_model=SkillDetails, openapi_extra=_ADMIN)
async def distrust_skill(call: AuthedRequest, name: str) -> Response:
    """Of one revision, or by `name` of all. Executions under way read and run no more of it."""
    return reply(await call.services.skills.distrust(call.caller, name))


@router.delete("/skills/{name}", response_model=SkillDetails, openapi_extra=_DEFINE)
async def retire_skill(call: AuthedRequest, name: str) -> Response:
    """No new execution can use any of its revisions. Those under way go on."""
    return reply(await call.services.skills.retire(call.caller, name))


@router.get("/skill-sources", response_model=Page[SourceReport], openapi_extra=_SEE)
async def list_skill_sources(call: AuthedRequest) -> Response:
    """The configuration's, with the skills that did not load when this process started."""
    return reply({"items": call.services.skills.sources(call.caller.tenant), "next_cursor": None})
