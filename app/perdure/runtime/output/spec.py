"""A request's `output`."""

from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.expressions import check_condition
from perdure.runtime.core.paths import parse_path
from perdure.runtime.core.schemas import JsonSchema
from perdure.runtime.output import shorthand


def _check_path(path: str) -> str:
    parse_path(path)
    return path


class Check(Declared):
    check: Annotated[str, AfterValidator(partial(check_condition, known=["data"]))]
    message: str | None = Field(None, description="What the model is told when the check fails.")


class OutputSpec(Declared):
    json_schema: JsonSchema | None = Field(None, alias="schema")
    fields: Json = Field(None, description='Shorthand: `{"risk": "low|high", "steps": ["str"]}`.')
    format: Literal["json"] = "json"
    ensure: list[Annotated[str, AfterValidator(_check_path)]] = Field(
        default_factory=list, description="Paths that must hold a meaningful value."
    )
    extra: Literal["drop", "forbid"] = Field("drop", description="For keys that are not declared.")
    validators: list[Check | str] = Field(default_factory=list)
    max_retries: int = Field(3, ge=0, le=20, description="Tries after the first.")

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        if (self.json_schema is None) == (self.fields is None):
            raise ValueError("give either schema or fields")
        self.as_schema(for_checking=False)
        return self

    def as_schema(self, *, for_checking: bool) -> dict[str, Json]:
        if self.json_schema is not None:
            return self.json_schema
        return shorthand.to_schema(self.fields, for_checking=for_checking)
