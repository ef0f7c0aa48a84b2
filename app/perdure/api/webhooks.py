"""/v1: webhooks"""

from fastapi import APIRouter

from perdure.api.routing import GatedRoute

router = APIRouter(prefix="/v1", tags=["webhooks"], route_class=GatedRoute)
