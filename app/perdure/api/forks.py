"""/v1: forks"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["forks"], route_class=GatedRoute)
