"""/v1/skills"""

from fastapi import APIRouter, Response

from perdure.config.skills import Source, Subpath
from perdure.core.paging import build_page
from perdure.features.skills.views import Installed, SkillDetails, SkillSummary, SourceReport
from perdure.http.routing import (
    BYTES,
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    read_bytes,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1", tags=["skills"], route_class=AuthedRoute)

_DEFINE = requires_scope("define")
_SEE = requires_scope("read", "define")
_ADMIN = requires_scope("admin")


@router.get("/skills", response_model=Page[SkillSummary], openapi_extra=_SEE)
async def list_skills(request: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """List the latest revision of each skill, by name."""
    found = await request.services.skills.search(request.caller.tenant, cursor, limit + 1)
    return reply(build_page([(skill.name, skill) for skill in found], limit))


@router.post("/skills", response_model=Installed, openapi_extra=_DEFINE)
async def install_skills(request: AuthedRequest, source: Source) -> Response:
    """Install skills from a git repository that `skills.allow` lists.

    A new revision is untrusted.
    """
    return reply(await request.services.skills.install(request.caller, source))


@router.post(
    "/skills/upload", response_model=Installed, openapi_extra=_DEFINE | {"requestBody": BYTES}
)
async def upload_skills(request: AuthedRequest, subpath: Subpath = "") -> Response:
    """Install skills from the body: a zip, tar or tar.gz archive. A new revision is untrusted."""
    return reply(
        await request.services.skills.upload(request.caller, await read_bytes(request), subpath)
    )


@router.get("/skills/{name}", response_model=SkillDetails, openapi_extra=_SEE)
async def get_skill(request: AuthedRequest, name: str) -> Response:
    """Return a skill by `name` or `name@revision`."""
    return reply(await request.services.skills.get(request.caller.tenant, name))


@router.get(
    "/skills/{name}/files/{path:path}",
    response_class=Response,
    responses={200: BYTES},
    openapi_extra=_SEE,
)
async def get_skill_file(request: AuthedRequest, name: str, path: str) -> Response:
    content = await request.services.skills.read(request.caller.tenant, name, path)
    return Response(content, 200, {"x-content-type-options": "nosniff"}, "application/octet-stream")


@router.post("/skills/{name}/trust", response_model=SkillDetails, openapi_extra=_ADMIN)
async def trust_skill(request: AuthedRequest, name: str) -> Response:
    """Trust one revision, named as `name@revision`."""
    return reply(await request.services.skills.trust(request.caller, name))


@router.delete("/skills/{name}/trust", response_model=SkillDetails, openapi_extra=_ADMIN)
async def distrust_skill(request: AuthedRequest, name: str) -> Response:
    """Withdraw trust from one revision, or by `name` from all.

    Executions under way read and run no more of it.
    """
    return reply(await request.services.skills.distrust(request.caller, name))


@router.delete("/skills/{name}", response_model=SkillDetails, openapi_extra=_DEFINE)
async def retire_skill(request: AuthedRequest, name: str) -> Response:
    """Retire a skill. No new execution can use any of its revisions. Those under way go on."""
    return reply(await request.services.skills.retire(request.caller, name))


@router.get("/skill-sources", response_model=Page[SourceReport], openapi_extra=_SEE)
async def list_skill_sources(request: AuthedRequest) -> Response:
    """List the configured sources, with the skills that this process could not load."""
    return reply(
        {"items": request.services.skills.list_sources(request.caller.tenant), "next_cursor": None}
    )


@router.post("/skill-sources/reload", response_model=Page[SourceReport], openapi_extra=_ADMIN)
async def reload_skill_sources(request: AuthedRequest) -> Response:
    """Read the configured sources again, for every process. Executions keep what they pinned."""
    sources = await request.services.skills.reload_sources(request.caller)
    return reply({"items": sources, "next_cursor": None})
