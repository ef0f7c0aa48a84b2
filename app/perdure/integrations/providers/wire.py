"""What a model API's protocol provides: a request's body, and a decoder for its reply. No I/O."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from perdure.config.models import ModelConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import ToolCall
from perdure.integrations.providers.draft import ReplyDraft
from perdure.integrations.providers.provider import ProviderCall

CACHED = {"type": "ephemeral"}
"""The value of `cache_control`."""


class Decoder(ReplyDraft, ABC):
    """Its methods raise ModelFault for an error that the reply carries."""

    has_begun = False
    """Whether the model is at work. Servers open a stream before they have read the prompt."""
    may_work_unseen = False
    """Whether a keep-alive now shows a model at work, as one is while it thinks unseen."""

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

    def path_for(self, config: ModelConfig) -> str:
        """Give what follows an alias's `base_url`."""
        return self.path

    @abstractmethod
    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        """Give the request's body, and a decoder for the reply to it. Raises ModelFault."""


def with_options(
    body: dict[str, Json], options: Mapping[str, Json], unknown: Collection[str] = ()
) -> dict[str, Json]:
    """Add to `tools` and to an object of the same name, replace anything else, and remove by null.

    The protocol's `unknown` sampling options are left out, so that a request suits every model.
    """
    for name, value in options.items():
        if name == "tools" and isinstance(value, list):  # the provider's own, beside the actions
            body[name] = [*(body.get(name) or ()), *value]
        elif name not in unknown:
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


def thinking_tokens(options: Mapping[str, Json]) -> int:
    """The part of the output that Anthropic's `thinking` option sets aside."""
    return count(options.get("thinking"), "budget_tokens") or 0


def count(usage: Json, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else None
