"""What a model API's protocol provides: a request's body, and a decoder for its reply. No I/O."""

import secrets
import string
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from perdure.config.models import ModelConfig
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import ToolCall
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import ModelFault, ModelRequest


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    opaque: Json = None


class Decoder(ABC):
    """Collects one reply. Its methods raise ModelFault for an error that the reply carries."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        """Pieces of each since they were last taken."""
        self.calls: list[DraftCall] = []
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        """In the provider's own words. Setting it says that the reply is whole."""
        self.cut = False
        """By the limit on output tokens."""
        self.done = False
        """Nothing more will come."""

    @abstractmethod
    def on_event(self, event: dict[str, Json]) -> None:
        """One `data:` of a stream."""

    @abstractmethod
    def on_whole(self, body: dict[str, Json]) -> None:
        """The reply of a server that did not stream."""

    def opaque(self) -> Json:
        """What must be sent back with this message."""
        return None

    def finished_calls(self) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for call in self.calls:
            id = call.id if call.id and call.id not in calls else new_call_id()
            arguments = "".join(call.arguments)
            calls[id] = ToolCall(id=id, name=call.name, arguments=arguments, opaque=call.opaque)
        return tuple(calls.values())


class Wire(ABC):
    default_base_url: str | None = None
    path: str

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, request: ModelRequest, config: ModelConfig) -> dict[str, Json]:
        """`request.options` already has the alias's own, and `config.model` is set."""

    @abstractmethod
    def decoder(self) -> Decoder: ...


def new_call_id() -> str:
    """Nine letters and digits, which is the one form that every provider accepts."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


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
                return error_text(error[key])
    return codec.as_text(error)


def stream_error(error: Json) -> ModelFault:
    return ModelFault(f"The reply carried an error: {error_text(error)}", may_pass=True)


def refusal(reason: str) -> ModelFault:
    return ModelFault(f"The provider withheld the answer ({reason}).", may_pass=False)


def count(usage: Json, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else None
