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
    """A draft that fills itself from a reply. Its methods raise ModelFault for an error in that."""

    has_begun = False
    """Whether the model is at work. Servers open a stream before they have read the prompt."""
    may_work_unseen = False
    """Whether a keep-alive now shows a model at work, as one is while it thinks unseen."""

    @abstractmethod
    def on_event(self, event: dict[str, Json]) -> None:
        """Take one `data:` of a stream."""

    @abstractmethod
    def on_whole(self, body: dict[str, Json]) -> None:
        """Take the reply of a server that did not stream."""


class WireProtocol(ABC):
    """One model API's way of writing requests and replies."""

    default_base_url: str
    path: str

    def build_headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def build_path(self, config: ModelConfig) -> str:
        """Return what follows an alias's `base_url`."""
        return self.path

    @abstractmethod
    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        """Return the request's body, and a decoder for the reply to it. Raises ModelFault."""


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


def parse_arguments(call: ToolCall) -> dict[str, Json]:
    """Return a call's arguments for the history, or none if they are broken.

    Servers parse them, and refuse the whole request over a broken call.
    """
    try:
        arguments = codec.loads_untrusted(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def read_thinking_budget(options: Mapping[str, Json]) -> int:
    """Return the part of the output that Anthropic's `thinking` option sets aside."""
    return read_count(options.get("thinking"), "budget_tokens") or 0


def read_count(usage: Json, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else None
