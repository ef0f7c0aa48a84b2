"""What an action is, and the ways in which a try can go wrong."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import AfterValidator, BeforeValidator, Field

from perdure.core.authority import ApproversIfAny
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import (
    ExpressionFailed,
    check_condition,
    evaluate,
    find_names,
)
from perdure.core.messages import Tool
from perdure.core.models import Seconds, StrictModel
from perdure.core.records import Effect
from perdure.core.redaction import RedactPath
from perdure.core.schemas.validation import JsonSchema
from perdure.core.text import cut_between_characters, decode_text
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.identity import Bindings, Identity
from perdure.runtime.actions.policy import RULE_NAMES, Policy, PolicyCall, PolicyHook

DEFAULT_TIMEOUT = 30.0
DAY = 86_400.0
MAX_RESULT_BYTES = 4 << 20

ActionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
"""What every provider accepts as a tool's name."""


def _check_rule(rule: object) -> object:
    if rule not in ("always", "never"):
        if not isinstance(rule, str) or "{{" not in rule:
            raise ValueError(f"{rule!r} is not always, never or an {{{{ expression }}}}")
        check_condition(rule, RULE_NAMES)
    return rule


def _check_title(title: str) -> str:
    if unknown := sorted(find_names(title) - {"arguments"}):
        raise ValueError(f"{unknown[0]!r} is undefined here; use arguments")
    return title


class ActionRules(StrictModel):
    """What can be said of any action, whatever runs it."""

    title: Annotated[str, Field(max_length=1000), AfterValidator(_check_title)] | None = Field(
        None,
        description="What the inbox calls a call, such as `Refund {{ arguments.amount }}`.",
        exclude_if=lambda title: title is None,
    )
    approval: Annotated[str, BeforeValidator(_check_rule)] = "never"
    approval_timeout: Seconds = DAY
    approvers: ApproversIfAny = None
    redact: list[RedactPath] = Field(
        default_factory=list, description="Such as `arguments.card` or `result.users[*].token`."
    )
    max_result_chars: Annotated[int, Field(ge=1000)] | None = Field(
        20_000, description="A model gets a digest of a longer result, and the rest on request."
    )


class DeclaredAction(ActionRules):
    """An action as its author describes it."""

    description: str = ""
    parameters: JsonSchema = Field(default={"type": "object", "properties": {}})
    effect: Effect = "write"
    timeout: Seconds | None = Field(None, description="30 seconds; a day for a `client` action.")
    bind: Bindings = Field(
        default_factory=dict, description="Arguments that come from the execution, not the caller."
    )


class ActionSpec(DeclaredAction):
    """The part of an action that an execution pins. It holds no address and no credential."""

    kind: Literal[
        "http",
        "client",
        "function",
        "workspace",
        "question",
        "mcp",
        "built_in",
        "acp",
        "a2a",
        "agent",
    ]
    atomic: bool = Field(False, description="All that it changes is in the workspace.")
    show_images: bool = False

    @property
    def dispatch(self) -> Literal["inbox", "atomic", "remote", "inline"]:
        """How a call is made, which decides its journal entries.

        `inbox`: a client program or a person answers it. `atomic`: it commits with its record.
        `remote`: it is sent to something that the journal's transaction does not cover.
        `inline`: it is an agent, whose own steps are journaled under the call.
        """
        if self.kind in ("client", "question"):
            return "inbox"
        if self.kind == "agent":
            return "inline"
        return "atomic" if self.atomic else "remote"

    @property
    def open_parameters(self) -> dict[str, Json]:
        """The schema of the arguments that its caller gives, which leaves out the bound ones."""
        if not self.bind:
            return self.parameters
        schema = dict(self.parameters)
        properties = schema.get("properties", {})
        schema["properties"] = {n: each for n, each in properties.items() if n not in self.bind}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in self.bind]
        return schema

    def as_tool(self, name: str) -> Tool:
        """Describe the action as a model is shown it."""
        parameters = {"type": "object"} | self.open_parameters
        return Tool(name=name, description=self.description, parameters=parameters)

    def needs_approval(self, call: PolicyCall) -> bool:
        """Tell whether the action's own rule requires approval for this call."""
        if self.approval in ("always", "never"):
            return self.approval == "always"
        try:
            return bool(evaluate(self.approval, call.get_names()))
        except ExpressionFailed:
            return True  # a rule that cannot say no says yes


@dataclass(frozen=True)
class CallContext:
    """What an action is told about the call that it serves."""

    idempotency_key: str
    """The same on every try of one call, and different between calls."""
    execution_id: str
    step: str
    try_number: int = 1
    tenant: str = "default"
    _action_context: ActionContext | None = field(default=None, repr=False, compare=False)
    _identity: Identity = field(default_factory=Identity, repr=False, compare=False)

    @classmethod
    def from_action_context(cls, action_context: ActionContext) -> "CallContext":
        """Make the public view of an action's context."""
        record = action_context.record
        return cls(
            record.id,
            action_context.execution_id,
            record.step,
            record.tries,
            action_context.tenant,
            action_context,
            action_context.identity,
        )

    @classmethod
    def at(cls, desk: ActionContext) -> "CallContext":
        """Call `from_action_context`, under its earlier name."""
        return cls.from_action_context(desk)

    @property
    def user(self) -> str | None:
        """The end user that the execution is for."""
        return self._identity.user

    @property
    def context(self) -> dict[str, Json]:
        """The request's `context`."""
        return self._identity.context

    @property
    def secrets(self) -> Mapping[str, str]:
        """The request's `secrets`, as they were last renewed."""
        return dict(self._identity.secrets)

    @property
    def traceparent(self) -> str | None:
        """The W3C header for requests that the action makes, if the execution is in a trace."""
        return self._action_context.traceparent if self._action_context else None

    @property
    def resources(self) -> Mapping[str, Any]:
        """What plugins' `resource` functions have opened in this process, by name."""
        if self._action_context is None:
            raise RuntimeError("Resources are for steps. Use them in a function given to ctx.step.")
        return self._action_context.resources

    @property
    def action_context(self) -> ActionContext:
        """The whole context, for Perdure's own actions. Plugins cannot rely on what it holds."""
        assert self._action_context
        return self._action_context

    @property
    def desk(self) -> ActionContext:
        """The earlier name of `action_context`."""
        return self.action_context


class ActionFailed(Exception):
    """The action ran and said no. The model is shown the message."""


class TransientFault(Exception):
    """A fault that another try may not meet. That try waits `retry_after` seconds, if given."""

    retry_after: float | None = None

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class RateLimited(TransientFault, ActionFailed):
    """The action said no for now. A `write` fails, and any other is tried again."""


class NotSent(TransientFault):
    """The try never reached the action, so even a write may be tried again."""


class OutcomeUnknown(TransientFault):
    """The action may or may not have taken effect."""


class StaleChanges(Exception):
    """What an atomic action staged is out of date, and should be worked out again."""


class ResourceUnavailable(Exception):
    """What the action runs on cannot be had, so it was not tried."""

    code = "resource_unavailable"

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy


class SignInRequired(ResourceUnavailable):
    """A person must open a link before the action can be tried. They have so many seconds."""

    def __init__(self, prompt: str, url: str, seconds: float, *, is_private: bool = False) -> None:
        """A link `is_private` if it lets anyone who has it sign in."""
        super().__init__("The server wants a person to sign in.", "Sign in, and try again.")
        self.prompt = prompt
        self.url = url
        self.seconds = seconds
        self.is_private = is_private


class ServerNotes(NamedTuple):
    """How an MCP server's tools are presented to a model. A stored format."""

    instructions: str | None = None
    search_above: int | None = None


class ServerListing(NamedTuple):
    """An MCP server's tools, by their actions' names."""

    tools: Mapping[str, ActionSpec]
    notes: ServerNotes = ServerNotes()


class Invoke(Protocol):
    """The code behind an action."""

    async def __call__(self, arguments: dict[str, Json], context: CallContext, /) -> Json:
        """Make one try. Raises ActionFailed, NotSent or OutcomeUnknown."""


@dataclass(frozen=True)
class Retries:
    """How often a call is tried, where that is safe without asking anyone."""

    max_tries: int = 3
    backoff: Backoff = Backoff(first=0.5)  # noqa: RUF009 (immutable)
    after_failure: bool = False
    """Whether it is tried again also after the action has said no."""


@dataclass(frozen=True)
class Action:
    """An action's spec, with the code that runs it."""

    spec: ActionSpec
    invoke: Invoke | None
    """None for one that the inbox delivers."""
    can_stop: bool = True
    """False for what runs in a thread, and so goes on after its time-out."""
    prepare: Callable[[ActionContext], Awaitable[object]] | None = None
    """Readies its resource, outside any try's time. Raises ResourceUnavailable."""
    holds_resource: bool = False
    """If so, an abandoned write is stopped at once, and not left to finish."""
    is_exclusive: bool = False
    """For an atomic one: this process's other writers to the workspace wait until it commits."""
    retries: Retries = Retries()
    run_inline: Callable[[str, dict[str, Json]], Awaitable[Json]] | None = None
    """For an agent: takes the call's step and its arguments. Raises ActionFailed or a Failure."""


@dataclass(frozen=True)
class GrantedAction:
    """An action that an execution may use: as it was pinned, and as it is now."""

    name: str
    pinned: ActionSpec
    current: Action | None
    policies: Sequence[Policy] = ()
    hooks: Sequence[PolicyHook] = ()
    instructions: str | None = None
    """What its MCP server says of using its tools."""
    search_above: int | None = None
    """An agent with more actions than this is shown it only once it has searched for it."""

    @property
    def specs(self) -> list[ActionSpec]:
        """The pinned spec, and the current one if it differs. The stricter one wins."""
        if self.current is None or self.current.spec == self.pinned:
            return [self.pinned]
        return [self.pinned, self.current.spec]

    @property
    def bindings(self) -> dict[str, Json]:
        """The arguments that either spec binds, as templates."""
        return {name: value for spec in self.specs for name, value in spec.bind.items()}

    @property
    def is_harmless(self) -> bool:
        """Whether calling it changes nothing and asks nobody."""
        never_asks = all(s.approval == "never" and s.dispatch != "inbox" for s in self.specs)
        ask_rules = (rule for policy in self.policies for rule in policy if rule.verdict == "ask")
        may_ask = any(rule.covers(self.name, self.effect) for rule in ask_rules)
        return self.effect == "read" and never_asks and not may_ask

    @property
    def effect(self) -> Effect:
        """The riskiest effect that either spec declares."""
        effects = {spec.effect for spec in self.specs}
        if "write" in effects:
            return "write"
        return "read" if effects == {"read"} else "idempotent"


ASK_USER = Action(
    ActionSpec(
        kind="question",
        description="Ask the user a question, and wait for the answer.",
        parameters={
            "type": "object",
            "properties": {
                "question": {"type": "string", "minLength": 1},
                "choices": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["question"],
        },
        effect="read",
    ),
    None,
)


def truncate_result(result: bytes, media_type: str | None = None) -> Json:
    """Return a stand-in for a result over the limit.

    The call did succeed, so it must not look failed.
    """
    return {
        "truncated": f"The result is larger than {MAX_RESULT_BYTES} bytes. This is its start.",
        "start": decode_text(cut_between_characters(result, 16_000), media_type).text,
    }
