"""What all of an execution's steps share, and what they need of the service around them."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.records import ActionRecord
from perdure.core.trace import Trace
from perdure.runtime.actions.action import Action, ActionSpec, GrantedAction, ServerListing
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.handlers import Handler
from perdure.runtime.actions.identity import Identity, LoadSecrets
from perdure.runtime.actions.policy import Policy, PolicyHook
from perdure.runtime.durable.run import Run
from perdure.runtime.guards import Guard, Guards
from perdure.runtime.models.budget import Budget
from perdure.runtime.models.model import Model
from perdure.runtime.output.contract import Validator
from perdure.runtime.skills.skill import ExecutionSkills
from perdure.runtime.workflow_definition import Workflows
from perdure.runtime.workspace.contents import ExtractedText
from perdure.runtime.workspace.workspace import Workspace


class Download(NamedTuple):
    """The bytes that a URL served, with their type."""

    content: bytes
    media_type: str | None
    url: str | None = None
    """After any redirects."""


MemoryExtractor = Callable[[str, str, list[str]], Awaitable[Json]]
"""From a question, its answer and the related facts that are known, to new facts."""


class TenantCatalog(Protocol):
    """A tenant's configuration as it is now. Unlike a plan, it may change during a wait."""

    @property
    def validators(self) -> Mapping[str, Validator]: ...

    @property
    def memory_extractors(self) -> Mapping[str, MemoryExtractor]: ...

    @property
    def guards(self) -> Mapping[str, Guard]: ...

    @property
    def handlers(self) -> Mapping[str, Handler]: ...

    @property
    def workflows(self) -> Workflows: ...

    @property
    def resources(self) -> Mapping[str, object]: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def hooks(self) -> Sequence[PolicyHook]: ...

    def models(self, alias: str | None) -> Sequence[Model]:
        """Return the model, then its fallbacks. Raises ModelFailed if the alias is gone."""

    def action(self, name: str) -> Action | None:
        """Return the action, or None if it was removed."""

    async def tools(self, server: str, action_context: ActionContext) -> ServerListing:
        """List an MCP server's tools. Raises ResourceUnavailable."""

    async def fetch(self, url: str) -> Download:
        """Download a URL. Raises DownloadFailed."""

    def has_plugin_reader(self, name: str) -> bool:
        """Tell whether a plugin reads files of that name."""

    async def read_file(self, name: str, media_type: str, content: bytes) -> ExtractedText:
        """Get the text out of a file, as a workspace would."""


class DefinitionSource(Protocol):
    """A tenant's definitions, for steps whose needs could not be known when the plan was made."""

    async def pin(self, needs: Mapping[str, Json]) -> Json:
        """Return the Pins for `{action}` or for `{agent, spec}`. Raises Invalid."""

    async def load_catalog(self, actions: Mapping[str, ActionSpec]) -> TenantCatalog:
        """Return a catalog that has these actions, if the tenant does."""


@dataclass(frozen=True)
class SessionHistory:
    """The latest turns of a session, oldest first."""

    turns: dict[str, list[Message]]
    """By their executions' ids."""
    earlier_turns: int = 0
    earlier_chars: int = 0
    """How many turns came before these, and their size. Those in the summary do not count."""
    summary: str | None = None
    summary_turn: str | None = None
    """The id of the last turn that the summary covers."""
    attachments: Mapping[str, Message] = field(default_factory=dict)
    """By a turn's id: what was attached to it, for as many of the latest as fit."""


class SessionAccess(Protocol):
    """One tenant's sessions."""

    def open_workspace(self, name: str) -> Workspace:
        """Return one of the tenant's workspaces, for a stored agent that has its own."""

    async def find_answering_agent(self, session: str, agent: str | None) -> str | None:
        """Return who gave the session's latest answer to a request for that agent."""

    def open_memory(self, session: str, turn: str | None = None) -> Workspace:
        """Return where a session's facts are kept. With `turn`, writes need that turn to exist."""

    def open_user_memory(self) -> Workspace:
        """Return where the facts about the execution's user are kept."""

    async def turns(self, session: str, chars: int, *, since_summary: bool) -> SessionHistory:
        """Read the latest turns before this one, enough of them to fill so many characters."""

    async def save_summary(
        self, past: SessionHistory, turns: int, summary: str, transaction: object
    ) -> None:
        """Store the summary that now covers so many of those turns, unless one was deleted."""


@dataclass(frozen=True)
class PromptContext:
    """What every prompt of the execution begins with, besides its own request."""

    history: Sequence[Message] = ()
    memories: Sequence[str] = ()
    in_session: bool = False


class Interceptor:
    """Where `perdure.testing` and a replay step in. A server uses this class as it is."""

    def make_seed(self, step: str) -> str:
        """Return the seed of `ctx.random()` for the workflow or the handler at that step."""
        return secrets.token_hex(16)

    def choose_function(self, name: str, function: Callable[..., object]) -> Callable[..., object]:
        """Return the function to call for a workflow's step of that name."""
        return function

    def wrap_action(self, action: Action) -> Action:
        """Return what to try in place of an action, a step or a handler."""
        return action

    async def revisit_call(self, action: Action, record: ActionRecord) -> None:
        """See a finished call that is about to be taken from the journal."""


@dataclass(frozen=True)
class ExecutionContext:
    """One execution, as every step of it sees it. A part that needs less gets a changed copy."""

    run: Run
    budget: Budget
    tenant: str
    agent: str | None
    """The stored agent that the execution was started with."""
    workspace: Workspace
    sessions: SessionAccess
    catalog: TenantCatalog
    skills: ExecutionSkills
    definitions: DefinitionSource
    trace: Trace | None = None
    actions: Mapping[str, GrantedAction] = field(default_factory=dict)
    prompt: PromptContext = field(default_factory=PromptContext)
    inherited_calls: Collection[str] = ()
    """For a fork: the ids of the calls that it kept, whose files count as its own work."""
    cancel_grace: float | None = 2.0
    """The seconds that a cancelled call waits for its write. With None, until its deadline."""
    interceptor: Interceptor = field(default_factory=Interceptor)
    load_secrets: LoadSecrets | None = None
    identity: Identity = field(default_factory=Identity)
    guards: Guards | None = None

    def open_action_context(self, record: ActionRecord, name: str) -> ActionContext:
        """Make the context for one try of a call, whose journal entries are under `name`."""
        traceparent = self.trace.header(record.id) if self.trace else None
        return ActionContext(
            self.run,
            self.tenant,
            self.workspace,
            record,
            name,
            traceparent,
            self.catalog.resources,
            self.identity,
        )
