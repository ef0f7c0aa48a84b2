"""Which web pages may read the API's replies."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from perdure.core.models import StrictModel

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_USUAL_PORTS = {"http": "80", "https": "443"}


def _as_browsers_send_it(origin: str) -> str:
    if origin == "*":
        return origin
    if (match := _ORIGIN.fullmatch(origin.lower())) is None:
        raise ValueError("write an origin such as https://app.example.com, with no path; or *")
    scheme, host, port = match.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _USUAL_PORTS.get(scheme)) else f":{port}")


class CorsConfig(StrictModel):
    origins: list[Annotated[str, AfterValidator(_as_browsers_send_it)]] = Field(
        default_factory=list
    )
