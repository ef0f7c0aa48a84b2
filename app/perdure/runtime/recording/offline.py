"""What stands in for the database and the world during a replay.

A replay runs as a draining worker does: it goes as far as the journal takes it, and stops where it
would call out. So nothing here has to play a model or an action.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self, cast

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import Event
from perdure.core.records import ActionRecord, Wait
from perdure.runtime.actions.action import Action, ActionSpec, ResourceUnavailable
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READ_ARTIFACT_NAME
from perdure.runtime.actions.handlers import Handler
from perdure.runtime.actions.policy import Policy, PolicyHook
from perdure.runtime.context import MemoryExtractor
from perdure.runtime.durable.journal import (
    Drained,
    EntryKind,
    InboundMessage,
    StagedChange,
    StoreEffect,
    UsageMeter,
)
from perdure.runtime.durable.sent_request import SentRequest
from perdure.runtime.guards import Guard
from perdure.runtime.models.model import Model
from perdure.runtime.output.contract import Validator
from perdure.runtime.recording.recording import Recording
from perdure.runtime.workflow_definition import Workflows
from perdure.runtime.workspace.workspace import Workspace

EXTERNAL_STEP = re.compile(r"turn/\d+/(reply/\d+(/part/\d+)?|call/\d+)$")
"""The names of models' replies, and of the calls that they asked for."""
_VERDICT = re.compile(r"turn/\d+/verdict/\d+$")
DEFAULT_CONTEXT_TOKENS = 32_000


class ReplayJournal:
    """A JournalStore that holds the finished steps, hides the verdicts, and notes its use."""

    def __init__(self, execution_id: str, recording: Recording) -> None:
        self.execution_id = execution_id
        self.meter = UsageMeter()
        self._recording = recording
        self.held = {e.name: codec.dumps(e.value) for e in recording.entries if e.is_finished}
        self.read: set[str] = set()
        self.missed: list[str] = []
        self.written: list[tuple[str, Json]] = []

    async def load(self, paths: Sequence[str]) -> None:
        pass

    async def reload(self, paths: Sequence[str]) -> None:
        pass

    async def load_snapshot(self) -> tuple[str | None, list[str]]:
        base = self._recording.base
        inputs = self._recording.inputs()
        return codec.dumps(base) if base else None, [codec.dumps(input) for _, input in inputs]

    def get(self, name: str) -> Json:
        if name not in self.held:
            self.missed.append(name)
        elif not _VERDICT.search(name):
            self.read.add(name)
            return codec.loads(self.held[name])
        return None

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        if kind == "result":
            self.written.append((name, codec.loads(codec.encode(value))))

    def emit(self, event: Event) -> None:
        pass

    async def log_request(self, request: SentRequest) -> None:
        pass

    def apply(self, effect: StoreEffect) -> None:
        pass

    def before_commit(self, flush: Callable[[], None]) -> None:
        pass

    async def commit(self) -> None:
        pass

    def transact(self, name: str, work: StagedChange[object], kind: EntryKind) -> Awaitable[Json]:
        raise Drained

    async def fetch_mail(self) -> list[InboundMessage]:
        return []

    async def suspend(self, waiting_on: list[Wait] | None) -> bool:
        raise Drained

    async def seal(self) -> bool:
        return True

    def attach_late(self, item_id: str, record: Awaitable[ActionRecord]) -> None:
        raise Drained


class _Absent:
    """A stand-in that stops the replay, whatever is asked of it."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Drained


@dataclass(frozen=True)
class _OfflineModel(_Absent):
    context_tokens: int
    caches_prompts: bool = False
    overflow_limit: int | None = None


@dataclass(frozen=True)
class OfflineServices:
    """All the services of an ExecutionContext. Any use of one stops the replay."""

    specs: Mapping[str, ActionSpec]
    context_tokens: Mapping[str, int]
    validators: Mapping[str, Validator]
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    workflows: Workflows = field(default_factory=dict)
    resources: Mapping[str, object] = field(default_factory=dict)
    policy: Policy = field(default_factory=list)
    hooks: Sequence[PolicyHook] = ()
    guards: Mapping[str, Guard] = field(default_factory=dict)
    memory_extractors: Mapping[str, MemoryExtractor] = field(default_factory=dict)

    @property
    def workspace(self) -> Workspace:
        return cast(Workspace, _Absent())

    def open_workspace(self, name: str) -> Workspace:
        return self.workspace

    async def load_catalog(self, actions: Mapping[str, ActionSpec]) -> Self:
        return replace(self, specs=actions)

    def open_memory(self, session: str, turn: str | None = None) -> Workspace:
        return self.workspace

    def open_user_memory(self) -> Workspace:
        return self.workspace

    def models(self, alias: str | None) -> Sequence[Model]:
        return [
            cast(Model, _OfflineModel(self.context_tokens.get(alias or "", DEFAULT_CONTEXT_TOKENS)))
        ]

    def action(self, name: str) -> Action | None:
        spec = READ_ARTIFACT.spec if name == READ_ARTIFACT_NAME else self.specs.get(name)
        return Action(spec, None) if spec else None

    async def build_toolset(self, *_: object, **__: object) -> NoReturn:
        """Refuse, so that the skill's actions are taken from the journal."""
        raise ResourceUnavailable("A replay is offline.", "")

    def has_plugin_reader(self, name: str) -> bool:
        return False

    async def _stop(self, *_: object, **__: object) -> NoReturn:
        raise Drained

    fetch = tools = turns = save_summary = open = read = pin = find_answering_agent = _stop
    read_file = _stop
