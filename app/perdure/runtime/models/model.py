"""What the runtime needs from a model, whatever its provider."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydantic import BaseModel

from perdure.core.codec import Json
from perdure.core.messages import Message, Tool
from perdure.core.records import Usage

MAX_RETRY_AFTER = 3600.0
DEFAULT_OUTPUT_TOKENS = 4096
"""What a spending limit reserves for an answer that has no cap of its own."""
MIN_OUTPUT_TOKENS = 16
"""The lowest cap that every protocol accepts."""
_NUMERIC_OPTIONS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)
SAMPLING_OPTIONS = frozenset({*_NUMERIC_OPTIONS, "stop", "max_tokens"})
OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""The names that providers give to one option. None may reach a provider past the budget."""


def find_output_cap(options: Mapping[str, Json]) -> int | None:
    """Return the lowest cap on output tokens that the options set, by any of its names."""
    return min(filter(None, map(options.get, OUTPUT_CAPS)), default=None)


def check_options(options: dict[str, Json]) -> dict[str, Json]:
    """Return the sampling options, or raise ValueError if one cannot be used."""
    for name in _NUMERIC_OPTIONS:
        if type(options.get(name)) not in (int, float, type(None)):
            raise ValueError(f"{name} must be a number")
    for name in OUTPUT_CAPS:
        cap = options.get(name)
        if cap is not None and (type(cap) is not int or cap < 1):
            raise ValueError(f"{name} must be a whole number above zero")
    for name in ("n", "best_of"):
        if options.get(name) not in (None, 1):
            raise ValueError(f"{name} must be 1, since only one answer is read")
    stop = options.get("stop")
    is_list = isinstance(stop, list) and all(isinstance(each, str) for each in stop)
    if not (is_list or isinstance(stop, str | None)):
        raise ValueError("stop must be a string or a list of strings")
    return options


@dataclass(frozen=True)
class ModelRequest:
    """One request to a model, in no provider's format."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    options: Mapping[str, Json] = field(default_factory=dict)
    schema: dict[str, Json] | None = None
    """The answer's JSON Schema, for providers with a schema mode. The prompt has it too."""
    max_output_tokens: int | None = None
    shared_messages: int = 0
    """How many of the first messages other executions will send too, which is worth caching."""
    may_continue: bool = False
    """Whether a later request is likely to begin with all of this one."""


class Reply(BaseModel):
    """A model's whole reply to one request. A stored format."""

    message: Message
    reasoning: str = ""
    cut: Literal["model", "max_tokens", "max_cost_usd"] | None = None
    """Whose limit on output tokens cut the reply short."""
    dropped_calls: int = 0
    """How many more it asked for than its alias allows in one turn."""
    key_id: str | None = None


async def _ignore(request: ModelRequest) -> None:
    pass


@dataclass
class RequestReport:
    """The facts of one attempt, filled in as they become known so that a failure has them too."""

    model: str | None = None
    key_id: str | None = None
    usage: Usage | None = None
    billable: bool = False
    """Whether the provider may have done work for it."""
    finish_reason: str | None = None
    first_event_seconds: float | None = None
    on_send: Callable[[ModelRequest], Awaitable[None]] = field(
        default=_ignore, repr=False, compare=False
    )
    """A model calls it with each request, as fitted to its profile, before it sends that."""


FaultKind = Literal["outage", "unreachable", "quota", "overflow"]
"""An outage is waited out. A server that has never answered is unreachable, and is not. Neither
is a quota that is used up, but a fallback may have its own. An overflow needs a shorter prompt."""


class ModelFault(Exception):
    """A request failed. By default it is retryable with no HTTP status, or 408, 429 or 5xx."""

    def __init__(
        self,
        message: str,
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        kind: FaultKind | None = None,
        may_pass: bool | None = None,
    ) -> None:
        super().__init__(message)
        if retryable is None:
            retryable = may_pass
        if retryable is None:
            retryable = status in (None, 408, 429) or (status or 0) >= 500
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status
        self.kind = kind or ("outage" if status and retryable else None)
        self.share_that_fits: float | None = None
        """Of the prompt, after an overflow, if the provider said."""
        self.spare_keys = 0
        """How many other keys there are, if only this one was refused."""

    @property
    def may_pass(self) -> bool:
        """The earlier name of `retryable`, which the constructor also takes."""
        return self.retryable

    @may_pass.setter
    def may_pass(self, retryable: bool) -> None:
        self.retryable = retryable


Permit = Callable[[Usage | None], None]
"""A rate limit's permission to send one request.

Call it exactly once, when that is over, with what it used.
"""


class OnDelta(Protocol):
    """A callback for the pieces of a streamed reply."""

    async def __call__(self, text: str, reasoning: str, /) -> None:
        """Take whatever one read from the network brought."""


class Model(Protocol):
    """A configured model alias, with its keys, limits and prices."""

    @property
    def alias(self) -> str: ...

    @property
    def provider(self) -> str: ...

    @property
    def max_attempts(self) -> int: ...

    @property
    def retry_for(self) -> float:
        """For how many seconds an outage is waited out."""

    @property
    def context_tokens(self) -> int | None:
        """Its window, if that is known."""

    @property
    def caches_prompts(self) -> bool: ...

    @property
    def overflow_limit(self) -> int | None:
        """The estimated tokens to which a prompt was cut when the provider last refused one."""

    def note_overflow(self, limit: int) -> None:
        """Remember the size to which a prompt was cut after the provider refused it."""

    def wanted_output_tokens(self, request: ModelRequest) -> int:
        """Return the cap that the request gets under a spending limit with room to spare."""

    def cost(self, usage: Usage) -> float | None:
        """Return the cost in USD, or None if the model has no known price."""

    async def acquire_permit(self, request: ModelRequest) -> Permit | None:
        """Wait until the model's limits allow a request. None if too many wait here already."""

    async def admit_retry(self) -> bool:
        """Tell whether a run that waits out an outage may try now, or should leave it to others."""

    async def open_report(self, keep_key: str | None) -> RequestReport:
        """Choose an attempt's key. `keep_key` is the id of one that a retry should use again."""

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        """Make one attempt, with the report's key. Raises ModelFault."""
