"""What a model API's protocol provides: a request's body, and a decoder for its reply. No I/O."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress

from perdure.config.models import ModelConfig
from perdure.providers.draft import Draft
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import ToolCall
from perdure.runtime.models.model import ModelFault, ModelRequest


class Decoder(Draft, ABC):
    """Its methods raise ModelFault for an error that the reply carries."""

    has_begun = False
    """Whether the model is at work. Servers open a stream before they have read the prompt."""

    @abstractmethod
    def on_event(self, event: dict[str, Json]) -> None:
        """One `data:` of a stream."""

    @abstractmethod
    def on_whole(self, body: dict[str, Json]) -> None:
        """The reply of a server that did not stream."""


class Wire(ABC):
    default_base_url: str
    path: str

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, request: ModelRequest, config: ModelConfig) -> dict[str, Json]:
        """`request.options` already has the alias's own, and `config.model` is set."""

    @abstractmethod
    def decoder(self, request: ModelRequest) -> Decoder: ...


def with_options(
    body: dict[str, Json], options: Mapping[str, Json], unknown: Collection[str] = ()
) -> dict[str, Json]:
    """An option adds to an object of the same name, replaces anything else, and if null removes it.

    The protocol's `unknown` sampling options are left out, so that a request suits every model.
    """
    for name, value in options.items():
        if name not in unknown:
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both else value
    return {name: value for name, value in body.items() if value is not None}


def arguments_object(call: ToolCall) -> dict[str, Json]:
    """For the history. Servers parse it, and refuse the whole request over a broken call."""
    try:
        arguments = codec.loads_untrusted(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def error_text(error: Json) -> str:
    """The message, from any of the shapes in which servers report an error."""
    if isinstance(error, list) and error:
        return error_text(error[0])
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                return error_text(error[key]) + _upstream_text(error.get("metadata"))
    return codec.as_text(error)


def _upstream_text(metadata: Json) -> str:
    """OpenRouter's own message says only that a provider failed."""
    if not isinstance(metadata, dict) or not (raw := metadata.get("raw")):
        return ""
    with suppress(ValueError):
        raw = codec.loads_untrusted(codec.as_text(raw))
    return f" ({error_text(raw)})"


def stream_error(error: Json) -> ModelFault:
    return ModelFault(f"The reply carried an error: {error_text(error)}", may_pass=True)


def thinking_tokens(options: Mapping[str, Json]) -> int:
    """The part of the output that Anthropic's `thinking` option sets aside."""
    return count(options.get("thinking"), "budget_tokens") or 0


def count(usage: Json, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else None
