"""What Perdure's own configured actions share."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from perdure.config.resources import ToolConfig
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, Invoke
from perdure.runtime.actions.desk import Desk
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared, read_as
from perdure.runtime.core.errors import Invalid
from perdure.runtime.core.schemas import schema_for_model

D = TypeVar("D", bound=Declared)


def built_in(
    config: ToolConfig,
    description: str,
    arguments: type[Declared],
    invoke: Invoke,
    *,
    prepare: Callable[[Desk], Awaitable[object]] | None = None,
    **traits: Json,
) -> Action:
    said = {
        "kind": "built_in",
        "description": description,
        "parameters": schema_for_model(arguments),
    }
    spec = ActionSpec.model_validate(config.rules() | said | traits)
    return Action(spec, invoke, prepare=prepare, holds_resource=True)


def parse(model: type[D], arguments: dict[str, Json]) -> D:
    try:
        return read_as(model, arguments)
    except Invalid as error:
        raise ActionFailed(error.message) from None
