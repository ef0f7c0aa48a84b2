"""JSON Schema checks, with messages that a person or a model can act on."""

from functools import lru_cache
from itertools import islice
from typing import Annotated

import jsonschema_rs
from pydantic import AfterValidator

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.paths import path_of
from perdure.runtime.core.schema_cost import check_cost

MAX_SCHEMA_BYTES = 1 << 20
MAX_VIOLATIONS = 10


def violations(schema: Json, value: Json) -> list[str]:
    """Where and how `value` breaks `schema`; empty if it fits."""
    validator = _compile(codec.encode(schema))
    try:
        errors = list(islice(validator.iter_errors(value), MAX_VIOLATIONS))
    except ValueError:
        errors = list(
            islice(validator.iter_errors(codec.without_surrogates(value)), MAX_VIOLATIONS)
        )
    return [_explain(error) for error in errors]


def _explain(error: jsonschema_rs.ValidationError) -> str:
    message = error.message
    if len(message) > 300:
        message = f"{message[:100]} … {message[-200:]}"
    if error.schema_path[-1:] == ["pattern"] and isinstance(error.instance, str):
        message = message if error.instance.strip() else "must not be blank"
    place = path_of(error.instance_path)
    return f"{place}: {message}" if place else message


@lru_cache(maxsize=512)
def _compile(encoded: bytes) -> jsonschema_rs.Validator:
    # Without `offline`, a `$ref` would make the library fetch URLs and read files.
    schema = codec.without_surrogates(codec.loads(encoded))
    check_cost(schema)
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)


def _check(schema: dict[str, Json]) -> dict[str, Json]:
    encoded = codec.encode(schema)
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is larger than {MAX_SCHEMA_BYTES} bytes")
    try:
        _compile(encoded)
    except jsonschema_rs.ValidationError as error:
        raise ValueError(f"not a valid JSON Schema: {_explain(error)}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a valid JSON Schema: {error}") from None
    return schema


JsonSchema = Annotated[dict[str, Json], AfterValidator(_check)]
