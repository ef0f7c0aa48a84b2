"""/v1: tenants"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["tenants"], route_class=GatedRoute)
