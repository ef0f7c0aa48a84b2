"""A request's `output`."""

from functools import partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from perdure.core.codec import Json
from perdure.core.expressions.evaluation import check_condition
from perdure.core.models import StrictModel
from perdure.core.paths import parse_path
from perdure.core.schemas.validation import JsonSchema
from perdure.runtime.output import shorthand
from perdure.runtime.output.formats import FormatName, explain_json_only
from perdure.runtime.output.shape import Shape


def _check_path(path: str) -> str:
    parse_path(path)
    return path


class Check(StrictModel):
    """An expression that the answer's `data` must satisfy."""

    check: Annotated[str, AfterValidator(partial(check_condition, known=["data"]))]
    message: str | None = Field(None, description="What the model is told when the check fails.")


class ActionCheck(StrictModel):
    """A `read` action that judges the answer. It is called with `{data}`."""

    action: str = Field(description="True or null accepts the answer; false or a message does not.")


class OutputSpec(StrictModel):
    """The answer's declared structure, and how it is asked for and checked."""

    json_schema: JsonSchema | None = Field(None, alias="schema")
    fields: Json = Field(None, description='Shorthand: `{"risk": "low|high", "steps": ["str"]}`.')
    format: FormatName | Literal["auto"] = "json"
    ensure: list[Annotated[str, AfterValidator(_check_path)]] = Field(
        default_factory=list, description="Paths that must hold a meaningful value."
    )
    extra: Literal["drop", "forbid"] = Field("drop", description="For keys that are not declared.")
    validators: list[Check | ActionCheck | str] = Field(default_factory=list)
    max_retries: int = Field(3, ge=0, le=20, description="Tries after the first.")
    long: bool = Field(False, description="Go on when the limit on output tokens cuts the answer.")

    @model_validator(mode="after")
    def _check_one_schema(self) -> Self:
        if self.model_fields_set == {"long"}:
            return self
        if (self.json_schema is None) == (self.fields is None):
            raise ValueError("give either schema or fields, or for text, nothing but long")
        shape = Shape.of(self.as_schema(for_checking=False))
        if self.format not in ("json", "auto") and (why := explain_json_only(shape)):
            raise ValueError(f"the format {self.format} does not suit this output: {why}")
        for path in self.ensure:
            if shape.at(parse_path(path)) is None:
                raise ValueError(f"ensure: {path!r} is not a declared field")
        return self

    @property
    def is_data(self) -> bool:
        return self.json_schema is not None or self.fields is not None

    @property
    def validating_actions(self) -> list[str]:
        return [rule.action for rule in self.validators if isinstance(rule, ActionCheck)]

    def as_schema(self, *, for_checking: bool) -> dict[str, Json]:
        """Return the JSON Schema: for checking answers, or else for showing to a model."""
        if self.json_schema is not None:
            return self.json_schema
        return shorthand.to_schema(self.fields, for_checking=for_checking)
