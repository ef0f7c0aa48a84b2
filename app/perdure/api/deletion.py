"""/v1: deletion"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["deletion"], route_class=GatedRoute)
