"""/v1: exports"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["exports"], route_class=GatedRoute)
