"""JSON Schema checks, with messages that a person or a model can act on."""

from functools import lru_cache
from itertools import islice
from typing import Annotated

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind
from pydantic import AfterValidator, BaseModel
from pydantic.json_schema import GenerateJsonSchema

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.nullable import expand_nullable
from perdure.runtime.core.paths import path_of
from perdure.runtime.core.schema_cost import check_cost
from perdure.runtime.core.time_formats import TOOL_FORMATS

MAX_SCHEMA_BYTES = 1 << 20
MAX_VIOLATIONS, MAX_REASONS = 10, 5


def fits(schema: Json, value: Json, *, for_tool: bool = False) -> bool:
    """Tell whether `value` fits `schema`. What goes to a tool may hold local times."""
    encoded = codec.encode(schema)
    # By the standard alone first: within `oneOf` or `not`, admitting more can refuse a value.
    return _is_valid(_compile(encoded), value) or _is_valid(_widen(encoded, for_tool), value)


def violations(schema: Json, value: Json, *, for_tool: bool = False) -> list[str]:
    """Where and how `value` breaks `schema`; empty if it fits."""
    if fits(schema, value, for_tool=for_tool):
        return []
    validator = _widen(codec.encode(schema), for_tool)
    try:
        errors = list(islice(validator.iter_errors(value), MAX_VIOLATIONS))
    except ValueError:
        errors = list(
            islice(validator.iter_errors(codec.without_surrogates(value)), MAX_VIOLATIONS)
        )
    return [_explain(cause) for error in errors for cause in _causes(error)][:MAX_VIOLATIONS]


def schema_for_model(arguments: type[BaseModel], *, lean: bool = True) -> dict[str, Json]:
    """Without the titles that Pydantic makes up, which would only cost tokens.

    A `lean` one leaves upper bounds on lengths to Pydantic: llama.cpp's grammars refuse them.
    """
    schema = arguments.model_json_schema(schema_generator=_Lean if lean else _WithoutTitles)
    del schema["title"]
    return schema


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class _Lean(_WithoutTitles):
    def update_with_validations(self, json_schema: Json, core_schema: Json, mapping: Json) -> None:
        kept = {name: keyword for name, keyword in mapping.items() if name != "max_length"}
        super().update_with_validations(json_schema, core_schema, kept)


def _causes(error: ValidationError) -> list[ValidationError]:
    """For a union: what is wrong in the branch that the value was meant for, if that is plain."""
    branches = _branches(error)
    meant = [branch for branch in branches if not any(_rules_out(each, error) for each in branch)]
    if len(meant) != 1:
        return [error]
    return [cause for each in meant[0] for cause in _causes(each)]


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    kinds = ValidationErrorKind
    return error.kind.context if isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid) else []


def _rules_out(error: ValidationError, union: ValidationError) -> bool:
    """A value of another type, or with another tag such as `kind`, is not meant for a branch."""
    depth = len(error.instance_path) - len(union.instance_path)
    return (error.kind.name, depth) in (("type", 0), ("const", 1))


def _explain(error: ValidationError) -> str:
    message = _shortened(error.message)
    if reasons := dict.fromkeys(_reason(branch[0], error) for branch in _branches(error) if branch):
        message = f"fits none of the alternatives: {'; or '.join(islice(reasons, MAX_REASONS))}"
    if error.schema_path[-1:] == ["pattern"] and isinstance(error.instance, str):
        message = message if error.instance.strip() else "must not be blank"
    place = path_of(error.instance_path)
    return f"{place}: {message}" if place else message


def _reason(error: ValidationError, union: ValidationError) -> str:
    place = path_of(error.instance_path[len(union.instance_path) :])
    return f"{place}: {_shortened(error.message)}" if place else _shortened(error.message)


def _shortened(message: str) -> str:
    return f"{message[:100]} … {message[-200:]}" if len(message) > 300 else message


@lru_cache(maxsize=512)
def _compile(encoded: bytes) -> jsonschema_rs.Validator:
    # Without `offline`, a `$ref` would make the library fetch URLs and read files.
    schema = codec.without_surrogates(codec.loads(encoded))
    check_cost(schema)
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)


@lru_cache(maxsize=512)
def _widen(encoded: bytes, for_tool: bool) -> jsonschema_rs.Validator:
    """Compile a schema so that it honours `nullable`, and perhaps takes the times that tools do."""
    schema = expand_nullable(codec.without_surrogates(codec.loads(encoded)))
    formats = TOOL_FORMATS if for_tool else None
    try:
        return jsonschema_rs.validator_for(
            schema, formats=formats, offline=True, validate_formats=True
        )
    except (ValueError, jsonschema_rs.ReferencingError):  # a reference that could not be followed
        return _compile(encoded)


def _is_valid(validator: jsonschema_rs.Validator, value: Json) -> bool:
    try:
        return validator.is_valid(value)
    except ValueError:
        return validator.is_valid(codec.without_surrogates(value))


def check_schema(schema: dict[str, Json]) -> dict[str, Json]:
    encoded = codec.encode(schema)
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is larger than {MAX_SCHEMA_BYTES} bytes")
    try:
        _compile(encoded)
    except ValidationError as error:
        raise ValueError(f"not a valid JSON Schema: {_explain(error)}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a valid JSON Schema: {error}") from None
    return schema


JsonSchema = Annotated[dict[str, Json], AfterValidator(check_schema)]
