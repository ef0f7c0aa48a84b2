"""Reading the arguments that a model wrote, where they have only one possible meaning.

A value is changed only if nothing that may apply at its place admits its type: text is then decoded
as JSON, and null for a declared key is left out. The result counts only if all of it is valid.
"""

import json
from contextlib import suppress

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.schemas import validation
from perdure.core.schemas.nullable import expand_nullable
from perdure.runtime.actions.subschemas import Subschemas

_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def read_arguments(text: str, schema: dict[str, Json]) -> Json:
    """Return the arguments as the model meant them, or else as it wrote them.

    Valid arguments are never changed. Raises ValueError if the text is not JSON.
    """
    written = codec.loads_untrusted(text) if text.strip() else {}
    if isinstance(written, str):
        with suppress(ValueError):
            written = _decode(written) if written.strip() else {}
    if written is None:
        written = {}
    if not isinstance(written, dict) or validation.fits(schema, written, for_tool=True):
        return written
    standard = expand_nullable(schema)
    try:
        coerced = _coerce(written, standard, Subschemas(standard))
        codec.check_storable(coerced)
    except (ValueError, RecursionError):  # once decoded, it is nested too deeply
        return written
    return coerced if validation.fits(schema, coerced, for_tool=True) else written


def _coerce(value: Json, schema: Json, subschemas: Subschemas) -> Json:
    if isinstance(schema, bool):
        return value
    if isinstance(value, str) and not subschemas.admits(schema, "string"):
        with suppress(ValueError):
            value = _decode(value)
    if isinstance(value, dict):
        return _coerce_object(value, schema, subschemas)
    if isinstance(value, list):
        items = subschemas.find_item_schemas(schema, len(value))
        return [_coerce(item, each, subschemas) for item, each in zip(value, items, strict=True)]
    return value


def _coerce_object(value: dict[str, Json], schema: Json, subschemas: Subschemas) -> dict[str, Json]:
    coerced = {}
    for key, member_schema in subschemas.find_member_schemas(schema, value).items():
        member = _coerce(value[key], member_schema, subschemas)
        # In a map, or for an undeclared key, null may as well mean "remove this".
        is_absent = (
            member is None
            and not subschemas.admits(member_schema, "null")
            and subschemas.declares(schema, key)
        )
        if not is_absent:
            coerced[key] = member
    return coerced


def _decode(text: str) -> Json:
    """Return the value that the text spells. Raises ValueError."""
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    try:
        value = json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    codec.check_storable(value)
    return value


def _refuse_repeated_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is given twice")
    return members
