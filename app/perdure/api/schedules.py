"""/v1: schedules"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["schedules"], route_class=GatedRoute)
