"""/v1: audit"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["audit"], route_class=GatedRoute)
