"""JSON Schema checks, with messages that a person or a model can act on."""

from contextlib import suppress
from functools import cached_property
from typing import Annotated

import jsonschema_rs
from jsonschema_rs import ValidationError
from pydantic import AfterValidator, BaseModel
from pydantic.json_schema import GenerateJsonSchema

from perdure.core import codec
from perdure.core.caching import cached
from perdure.core.codec import Json
from perdure.core.paths import format_path
from perdure.core.schemas.cost import measure_cost
from perdure.core.schemas.nullable import expand_nullable
from perdure.core.schemas.patterns import check_patterns, measure_patterns
from perdure.core.schemas.time_formats import TOOL_FORMATS
from perdure.core.schemas.violations import Explainer, Formats, describe

MAX_SCHEMA_BYTES = 1 << 20
MAX_CHECKS = 100_000_000
"""A value's parts, times the checks that may apply to each."""
CACHE_BYTES = 64 << 20
_CHEAP = 50
"""With so few checks for each part, no value that can be sent reaches MAX_CHECKS."""
_COMPILED_PER_BYTE = 60
_REFUSED = (ValueError, jsonschema_rs.ReferencingError)


def fits(schema: Json, value: Json, *, for_tool: bool = False) -> bool:
    """Tell whether `value` fits `schema`. What goes to a tool may hold local times."""
    compiled = _compile(codec.encode(schema))
    return not compiled.is_too_costly(value) and compiled.admits(value, for_tool)


def find_violations(schema: Json, value: Json, *, for_tool: bool = False) -> list[str]:
    """List where and how `value` breaks `schema`. The list is empty if it fits."""
    compiled = _compile(codec.encode(schema))
    if compiled.is_too_costly(value):
        return [f"it is too large for this schema, and would take over {MAX_CHECKS} checks"]
    if compiled.admits(value, for_tool):
        return []
    return (compiled.for_tools if for_tool else compiled.for_answers).explain(value)


def schema_for_model(arguments: type[BaseModel], *, lean: bool = True) -> dict[str, Json]:
    """Build a tool's schema, without the titles that Pydantic makes up, which only cost tokens.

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


class _Lenient:
    """A schema that honours `nullable`, and perhaps takes the times that tools do."""

    def __init__(self, schema: Json, formats: Formats, cost: int) -> None:
        self._schema = expand_nullable(schema)
        self._formats = formats
        self._cost = cost
        try:
            self.validator = _build_validator(self._schema, formats)
        except _REFUSED:  # a reference that could not be followed
            self._schema = schema
            self.validator = _build_validator(schema, formats)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._schema, self._formats, self._cost)

    def explain(self, value: Json) -> list[str]:
        with suppress(*_REFUSED):
            return self._explainer.explain(codec.without_surrogates(value))
        return ["does not fit the schema"]


class _Compiled:
    """A schema's validators. All but the first are made only once a value has failed that."""

    def __init__(self, encoded: bytes) -> None:
        self._schema = codec.without_surrogates(codec.loads(encoded))
        self._cost = measure_cost(self._schema)
        self._strict = _build_validator(self._schema, None)
        self.size = _COMPILED_PER_BYTE * len(encoded) + measure_patterns(self._schema)

    @cached_property
    def for_answers(self) -> _Lenient:
        return _Lenient(self._schema, None, self._cost)

    @cached_property
    def for_tools(self) -> _Lenient:
        return _Lenient(self._schema, TOOL_FORMATS, self._cost)

    def is_too_costly(self, value: Json) -> bool:
        if self._cost <= _CHEAP:
            return False
        return codec.count_values(codec.encode(value))[0] * self._cost > MAX_CHECKS

    def admits(self, value: Json, for_tool: bool) -> bool:
        # By the standard alone first: within `oneOf` or `not`, admitting more can refuse a value.
        if _is_valid(self._strict, value):
            return True
        return _is_valid((self.for_tools if for_tool else self.for_answers).validator, value)


def _size_of(encoded: bytes, compiled: _Compiled) -> int:
    return compiled.size


_compile = cached(CACHE_BYTES, _size_of)(_Compiled)


def _build_validator(schema: Json, formats: Formats) -> jsonschema_rs.Validator:
    # Without `offline`, a `$ref` would make the library fetch URLs and read files.
    return jsonschema_rs.validator_for(schema, formats=formats, offline=True, validate_formats=True)


def _is_valid(validator: jsonschema_rs.Validator, value: Json) -> bool:
    try:
        return validator.is_valid(value)
    except ValueError:
        return validator.is_valid(codec.without_surrogates(value))


def check_schema(schema: dict[str, Json]) -> dict[str, Json]:
    """Return the schema, or raise ValueError if it is invalid or would cost too much to use."""
    encoded = codec.encode(schema)
    if len(encoded) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is larger than {MAX_SCHEMA_BYTES} bytes")
    if b'"pattern' in encoded:
        check_patterns(codec.without_surrogates(schema))
    try:
        _compile(encoded)
    except ValidationError as error:
        prefix = f"{format_path(error.instance_path)}: " if error.instance_path else ""
        raise ValueError(f"not a valid JSON Schema: {prefix}{describe(error)}") from None
    except _REFUSED as error:
        raise ValueError(f"not a valid JSON Schema: {error}") from None
    return schema


JsonSchema = Annotated[dict[str, Json], AfterValidator(check_schema)]
