"""The OpenAPI document: FastAPI's, with the event union, the key and problems as they are."""

import json
import re
from copy import deepcopy
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from perdure.http import problems
from perdure.http.openapi_generators import fit_to_generators

_PUBLISHED_NAMES = {
    "ExportedEntry": "Entry-Input",
    "CallClaim": "Claim-Input",
    "Claim": "Claim-Output",
    "JournalEntry": "perdure__runtime__recording__recording__Entry",
}
"""Published names, by the name that FastAPI derives from a class."""
_EXPORTED_ENTRY = "perdure__runtime__flows__portable__Entry"
_FRAME = {
    "description": "One of a stream's server-sent events.",
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "event": {"type": "string"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {"$ref": "#/components/schemas/Event"},
        },
    },
    "required": ["id", "event", "data"],
}


def describe_api(app: FastAPI) -> dict[str, Any]:
    """Build the OpenAPI document."""
    document = get_openapi(
        title=app.title, version=app.version, summary=app.summary, routes=app.routes
    )
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del schemas[unused]
    schemas["Problem"] = problems.Problem.model_json_schema(mode="serialization")
    events = schemas["EventPage"]["properties"]["items"]
    schemas["Event"] = events["items"]
    events["items"] = _refer_to("Event")
    schemas["Frame"] = _FRAME
    problem: dict[str, Any] = {
        "description": "A problem, with a stable `code`.",
        "content": {problems.MEDIA_TYPE: {"schema": _refer_to("Problem")}},
    }
    for operations in document["paths"].values():
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            own = responses.get("4XX", {}).get("content", {})  # a protocol's own errors
            responses |= {"4XX": problem | {"content": problem["content"] | own}, "5XX": problem}
    document = _use_published_names(document)
    fit_to_generators(document)
    return document


def _use_published_names(document: dict[str, Any]) -> dict[str, Any]:
    """Name each schema as generated clients know it, whatever its class is called today."""
    text = re.sub(
        r'(?<="#/components/schemas/)[^"]+',
        lambda name: _PUBLISHED_NAMES.get(name[0], name[0]),
        json.dumps(document),
    )
    renamed: dict[str, Any] = json.loads(text)
    schemas = renamed["components"]["schemas"]
    renamed["components"]["schemas"] = {
        _PUBLISHED_NAMES.get(name, name): schema for name, schema in schemas.items()
    }
    # One class was published twice, once for each direction.
    schemas = renamed["components"]["schemas"]
    schemas[_EXPORTED_ENTRY] = deepcopy(schemas["Entry-Input"])
    schemas["Export-Output"]["properties"]["entries"]["items"] = _refer_to(_EXPORTED_ENTRY)
    return renamed


def _refer_to(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}
