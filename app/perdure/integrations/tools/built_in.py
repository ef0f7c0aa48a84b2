"""What Perdure's own configured actions share."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from perdure.config.resources import ToolConfig
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import StrictModel, read_as
from perdure.core.schemas.validation import schema_for_model
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, Invoke
from perdure.runtime.actions.context import ActionContext

D = TypeVar("D", bound=StrictModel)


def build_action(
    config: ToolConfig,
    description: str,
    arguments: type[StrictModel],
    invoke: Invoke,
    *,
    prepare: Callable[[ActionContext], Awaitable[object]] | None = None,
    **traits: Json,
) -> Action:
    """Build an action whose arguments a model class declares, under the configuration's rules."""
    fields = {
        "kind": "built_in",
        "description": description,
        "parameters": schema_for_model(arguments),
    }
    spec = ActionSpec.model_validate(config.dump_rules() | fields | traits)
    return Action(spec, invoke, prepare=prepare, holds_resource=True)


def parse_arguments(model: type[D], arguments: dict[str, Json]) -> D:
    try:
        return read_as(model, arguments)
    except Invalid as error:
        raise ActionFailed(error.message) from None
