"""How much of what a task has gathered goes into the first prompt of one of its stages."""

from collections.abc import Sequence

from perdure.core import codec
from perdure.core.codec import Json
from perdure.runtime.models.model import Model

DEFAULT_CONTEXT_TOKENS = 64_000
LEAST_CHARS = 60


def task_window(models: Sequence[Model]) -> int:
    """Give the window that holds for a model and all its fallbacks."""
    return min(model.context_tokens or DEFAULT_CONTEXT_TOKENS for model in models)


def abridged(value: Json, room: int) -> Json:
    """With its longest texts cut, until it takes no more than so many bytes."""
    most = room
    while len(codec.encode(value)) > room and most > LEAST_CHARS:
        most = max(LEAST_CHARS, most * 3 // 4)
        value = _cut(value, most)
    return value


def _cut(value: Json, most: int) -> Json:
    if isinstance(value, dict):
        return {key: _cut(child, most) for key, child in value.items()}
    if isinstance(value, list):
        return [_cut(child, most) for child in value]
    return f"{value[: most - 1]}…" if isinstance(value, str) and len(value) > most else value
