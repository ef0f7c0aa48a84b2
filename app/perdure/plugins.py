"""What a plugin module uses to add Python code to a server.

    plugin = Plugin()

    @plugin.action(effect="read")
    def find_order(order: str) -> dict[str, str]:
        '''Look an order up by its number.'''

The server imports each module that the configuration's `plugins` lists, and takes what every
`Plugin` in it holds.
"""

import importlib
import inspect
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import replace
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast, get_args

from perdure.core.codec import Json, dumps, loads
from perdure.core.errors import StartupError, StepFailed, describe_unknown
from perdure.core.events import EVENT_TYPES
from perdure.core.messages import Message, ToolCall
from perdure.core.models import StrictModel, read_as
from perdure.core.records import Effect, Usage
from perdure.flows import Flow
from perdure.integrations.providers.functions import Finish, Generate, Reasoning
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.readers.readers import Exporter, FileReader
from perdure.integrations.tools import contents
from perdure.integrations.tools.functions import FunctionEndpoint, call_policy_hook, try_for_json
from perdure.integrations.tools.web.search import SearchEngine
from perdure.runtime.actions.action import (
    DAY,
    Action,
    ActionFailed,
    ActionName,
    ActionSpec,
    CallContext,
    NotSent,
    OutcomeUnknown,
    RateLimited,
)
from perdure.runtime.actions.functions import call_function
from perdure.runtime.actions.handlers import Handler, StepContext
from perdure.runtime.actions.policy import PolicyCall, PolicyHook, Ruling
from perdure.runtime.context import MemoryExtractor
from perdure.runtime.guards import Blocked, Guard, GuardContext, Piece
from perdure.runtime.models.model import ModelFault
from perdure.runtime.output.contract import Validator
from perdure.runtime.request import FlowDefinition
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.workflow_definition import Workflow, WorkflowFunction, Workflows
from perdure.runtime.workflows.context import WorkflowContext
from perdure.runtime.workflows.handlers import takes_workflow_context
from perdure.runtime.workspace.contents import Unreadable
from perdure.runtime.workspace.vectors import (
    Embed,
    Embedded,
    Nearest,
    Rerank,
    VectorNamespace,
    VectorStore,
)

__all__ = [
    "ActionFailed",
    "Blocked",
    "CallContext",
    "Effort",
    "Embedded",
    "Finish",
    "GuardContext",
    "Message",
    "ModelFault",
    "Nearest",
    "NotSent",
    "OutcomeUnknown",
    "Plugin",
    "PolicyCall",
    "ProviderCall",
    "RateLimited",
    "Reasoning",
    "Ruling",
    "Shelf",
    "StepContext",
    "StepFailed",
    "ToolCall",
    "Unreadable",
    "Usage",
    "VectorNamespace",
    "VectorStore",
    "WorkflowContext",
]

Shelf = VectorNamespace
"""Its earlier name."""

F = TypeVar("F", bound=Callable[..., object])
H = TypeVar("H", bound=Callable[..., object])
W = TypeVar("W", bound=WorkflowFunction)
G = TypeVar("G", bound=Generate)
T = TypeVar("T")


class _Named(StrictModel):
    name: ActionName


class EventHook(NamedTuple):
    """A function, and the patterns of the event types that it is called for."""

    patterns: Sequence[str]
    function: Callable[[Json], object]


class Plugin:
    """A module's additions to the server. Each method registers one kind."""

    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}
        self.validators: dict[str, Validator] = {}
        self.guards: dict[str, Guard] = {}
        self.providers: dict[str, Generate] = {}
        self.handlers: dict[str, Handler] = {}
        self.workflows: dict[tuple[str, int], Workflow] = {}
        self.resources: dict[str, Callable[[], AbstractAsyncContextManager[object]]] = {}
        self.flows: dict[str, FlowDefinition] = {}
        self.readers: dict[str, FileReader] = {}
        self.exporters: dict[str, Exporter] = {}
        self.embedders: dict[str, Embed] = {}
        self.rerankers: dict[str, Rerank] = {}
        self.vector_stores: dict[str, VectorStore] = {}
        self.policies: dict[str, PolicyHook] = {}
        self.search_engines: dict[str, SearchEngine] = {}
        self.memory_extractors: dict[str, MemoryExtractor] = {}
        self.efforts: dict[str, Effort] = {}
        self.event_hooks: dict[str, EventHook] = {}

    def action(
        self,
        name: str | None = None,
        *,
        effect: Effect = "write",
        approval: str = "never",
        approval_timeout: float = DAY,
        approvers: Mapping[str, Json] | None = None,
        timeout: float | None = None,
        description: str | None = None,
        redact: Sequence[str] = (),
        bind: Mapping[str, Json] | None = None,
        title: str | None = None,
    ) -> Callable[[F], F]:
        """Register a function as an action.

        Its docstring describes it to the model, and its hints give the schema.
        """

        def register(function: F) -> F:
            endpoint = FunctionEndpoint(function, writes=effect == "write")
            known = endpoint.parameters.get("properties", {})
            if stray := sorted((bind or {}).keys() - known.keys()):
                raise TypeError(f"bind: {describe_unknown('parameter', stray[0], known)}")
            spec = {
                "kind": "function",
                "description": description or inspect.getdoc(function) or "",
                "parameters": endpoint.parameters,
                "effect": effect,
                "approval": approval,
                "approval_timeout": approval_timeout,
                "approvers": approvers,
                "timeout": timeout,
                "redact": redact,
                "title": title,
            } | ({"bind": dict(bind)} if bind else {})
            action = Action(
                read_as(ActionSpec, spec), endpoint, inspect.iscoroutinefunction(function)
            )
            _add(self.actions, name or function.__name__, action)
            return function

        _require_parentheses(name)
        return register

    def validator(self, name: str | None = None) -> Callable[[F], F]:
        """Register a check of an answer's data.

        The function takes the data. True or None accepts it; False or a message rejects it.
        """

        def register(function: F) -> F:
            label = name or function.__name__

            async def validate(data: Json) -> str | None:
                try:
                    verdict = await call_function(
                        function, loads(dumps(data))
                    )  # a copy, which it may spoil
                except Exception as error:
                    return f"The validator {label} raised {type(error).__name__}: {error}"
                if verdict is None or verdict is True:
                    return None
                return verdict if verdict and isinstance(verdict, str) else f"{label} rejected it."

            _add(self.validators, label, validate)
            return function

        _require_parentheses(name)
        return register

    def guard(
        self, name: str | None = None, *, streams: Piece | None = None, timeout: float = 60
    ) -> Callable[[F], F]:
        """Register a guard: it takes a text and returns it, changed or not, or raises `Blocked`.

        A second parameter gets a `GuardContext`. With `streams`, an answer is passed to it and
        shown one sentence or one line at a time, and otherwise only once it is whole.
        """
        if streams not in (None, *get_args(Piece)):
            raise ValueError(describe_unknown("piece", str(streams), get_args(Piece)))
        if not timeout > 0:
            raise ValueError("a guard's timeout is a number of seconds above 0")

        def wrap(function: F) -> Guard:
            parameters = inspect.signature(function).parameters.values()
            required = [each for each in parameters if each.default is each.empty]
            if len(required) not in (1, 2):
                raise TypeError("a guard takes a text, and perhaps a GuardContext")
            return Guard(function, len(required) == 2, timeout, streams)

        return _make_decorator(self.guards, name, wrap)

    def handler(
        self, name: str | None = None, *, effect: Effect = "write", timeout: float | None = None
    ) -> Callable[[H], H]:
        """Register a function for flows' `call` steps.

        It takes a `StepContext`, and returns the step's value. One that also takes `ctx`, a
        `WorkflowContext`, runs as a workflow does.

        `effect` is about the world outside the flow: one that only changes state is a `read`.
        """

        def register(function: H) -> H:
            async def run(step: StepContext) -> Json:
                return await try_for_json(
                    partial(function, step), step.call, writes=effect == "write"
                )

            spec = read_as(ActionSpec, {"kind": "function", "effect": effect, "timeout": timeout})
            is_async = inspect.iscoroutinefunction(function)
            handler = Handler(spec, run, is_async)
            if takes_workflow_context(function):
                if not is_async or effect != "write" or timeout is not None:
                    raise TypeError(
                        "a handler that takes ctx is async, and its steps have their own effects "
                        "and timeouts"
                    )
                handler = replace(handler, durable_function=cast(WorkflowFunction, function))
            _add(self.handlers, name or function.__name__, handler)
            return function

        _require_parentheses(name)
        return register

    def workflow(self, name: str | None = None, *, version: int = 1) -> Callable[[W], W]:
        """Register an async function that takes a `WorkflowContext`, and perhaps an input.

        Its hints check its input and its result. Versions of one name can stand side by side.
        """

        def register(function: W) -> W:
            checked = read_as(_Named, {"name": name or function.__name__}).name
            self._add_workflow(Workflow.from_function(function, checked, version))
            return function

        _require_parentheses(name)
        return register

    def resource(self, name: str | None = None) -> Callable[[F], F]:
        """Register a generator that opens something, yields it, and closes it.

        Each process that has workers opens it at its start. Handlers, actions and steps find it
        under its name, in the `resources` of their StepContext or CallContext.
        """
        return _make_decorator(self.resources, name, _as_async_context)

    def flow(self, name: str, flow: Flow) -> None:
        """Offer a flow to every tenant, as if the configuration defined it."""
        _add(self.flows, name, read_as(FlowDefinition, flow.definition()))

    def provider(self, name: str | None = None) -> Callable[[G], G]:
        """Register a model provider.

        It is an async generator that takes a `ProviderCall` and yields the parts of one reply.
        """

        def register(function: G) -> G:
            if not inspect.isasyncgenfunction(function):
                raise TypeError("a provider must be an async generator")
            generate: Generate = function
            _add(self.providers, name or function.__name__, generate)
            return function

        _require_parentheses(name)
        return register

    def reader(self, *suffixes: str) -> Callable[[F], F]:
        """Register a reader for files with these suffixes, such as `.xlsx`.

        The function takes bytes and returns text.
        """

        def register(function: F) -> F:
            read: FileReader = partial(contents.call_reader, function)
            for suffix in suffixes:
                _add(self.readers, suffix.lower().lstrip("."), read)
            return function

        if not suffixes or not all(isinstance(suffix, str) for suffix in suffixes):
            raise TypeError('name the suffixes, as in @plugin.reader(".xlsx")')
        return register

    def exporter(self, name: str | None = None, *, media_type: str) -> Callable[[F], F]:
        """Register a format for downloads with `?as=NAME`.

        The function takes a file's bytes and returns others.
        """
        return _make_decorator(
            self.exporters, name, lambda f: Exporter(media_type, partial(contents.call_exporter, f))
        )

    def embedder(self, name: str | None = None) -> Callable[[F], F]:
        """Register a function that takes a list of texts, and returns a vector for each."""
        return _make_decorator(
            self.embedders, name, lambda f: partial(contents.call_for_numbers, f)
        )

    def reranker(self, name: str | None = None) -> Callable[[F], F]:
        """Register a function that takes a query and a list of texts, and returns their scores."""
        return _make_decorator(
            self.rerankers, name, lambda f: partial(contents.call_for_numbers, f)
        )

    def vector_store(self, name: str, store: VectorStore) -> None:
        """Register a store for workspaces' embeddings."""
        _add(self.vector_stores, name, store)

    def policy(self, name: str | None = None) -> Callable[[F], F]:
        """Register a policy.

        The function takes a `PolicyCall`, and returns None, `"ask"`, `"deny"` or a `Ruling`.
        """
        return _make_decorator(self.policies, name, lambda f: partial(call_policy_hook, f))

    def search_engine(self, name: str | None = None) -> Callable[[F], F]:
        """Register a web search.

        The function takes a query and a count, and returns a list of `{title, url, snippet}`.
        """
        return _make_decorator(self.search_engines, name, lambda f: partial(call_function, f))

    def memory_extractor(self, name: str | None = None) -> Callable[[F], F]:
        """Register a function that decides what is remembered of a turn.

        It takes the question, the answer and the related facts that are known. It returns a list
        of facts, each a text or `{text, replaces}`, where `replaces` lists known facts.
        """
        return _make_decorator(self.memory_extractors, name, lambda f: partial(call_function, f))

    def effort(self, name: str, effort: Effort | Mapping[str, Json]) -> None:
        """Register settings for requests' `effort`. They may take the place of built-in ones."""
        if callable(effort):
            raise TypeError(
                "an effort is settings, not a function: give Effort(repairs=5, ...), or register "
                "the function with @plugin.workflow()"
            )
        settings = effort if isinstance(effort, Mapping) else vars(effort)
        _add(self.efforts, name, read_as(Effort, dict(settings)))

    def on_event(self, *types: str, name: str | None = None) -> Callable[[F], F]:
        """Register a function for committed events of these types, such as `inbox.*`.

        It takes each event as a dict.
        """
        if not types or not all(isinstance(pattern, str) for pattern in types):
            raise TypeError('name the types, as in @plugin.on_event("execution.*")')
        for pattern in types:
            if not matching(EVENT_TYPES, pattern):
                raise ValueError(describe_unknown("event type", pattern, EVENT_TYPES))
        return _make_decorator(self.event_hooks, name, lambda f: EventHook(types, f))

    def absorb(self, other: "Plugin") -> None:
        """Add all that another plugin has registered."""
        for kind, entries in vars(other).items():
            for name, entry in entries.items():
                if isinstance(entry, Workflow):
                    self._add_workflow(entry)
                else:
                    _add(getattr(self, kind), name, entry)

    def group_workflows(self) -> Workflows:
        """Return the workflows by name, and then by version."""
        grouped: dict[str, dict[int, Workflow]] = {}
        for (name, version), workflow in self.workflows.items():
            grouped.setdefault(name, {})[version] = workflow
        return grouped

    def _add_workflow(self, workflow: Workflow) -> None:
        if (workflow.name, workflow.version) in self.workflows:
            raise ValueError(f"{workflow.name}@{workflow.version} is registered twice")
        self.workflows[workflow.name, workflow.version] = workflow


def load_plugins(modules: Sequence[str], folder: Path, given: Sequence[Plugin] = ()) -> Plugin:
    """Import the modules, and return all that they and the given plugins register.

    They are installed, or lie in the configuration's folder.
    """
    if modules and str(folder) not in sys.path:
        sys.path.append(str(folder))
    merged = Plugin()
    seen: list[Plugin] = []
    for name in modules:
        try:
            found = [
                v for v in vars(importlib.import_module(name)).values() if isinstance(v, Plugin)
            ]
            if not found:
                raise LookupError("it holds no perdure.plugins.Plugin")
            for plugin in found:
                if plugin not in seen:
                    seen.append(plugin)
                    merged.absorb(plugin)
        except Exception as error:
            raise StartupError(f"The plugin {name!r} cannot be loaded: {_explain(error)}") from None
    for plugin in dict.fromkeys(given):
        if plugin not in seen:
            merged.absorb(plugin)
    return merged


def _add(entries: dict[str, T], name: str, entry: T) -> None:
    if read_as(_Named, {"name": name}).name in entries:
        raise ValueError(f"{name!r} is registered twice")
    entries[name] = entry


def _make_decorator(
    entries: dict[str, T], name: str | None, wrap: Callable[[F], T]
) -> Callable[[F], F]:
    def register(function: F) -> F:
        _add(entries, name or function.__name__, wrap(function))
        return function

    _require_parentheses(name)
    return register


def _as_async_context(function: F) -> Callable[[], AbstractAsyncContextManager[object]]:
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    if not inspect.isgeneratorfunction(function):
        raise TypeError("a resource is a generator: it opens the thing, yields it, and closes it")

    @asynccontextmanager
    async def enter() -> AsyncIterator[object]:
        with contextmanager(function)() as resource:
            yield resource

    return enter


def _require_parentheses(name: object) -> None:
    if callable(name):
        raise TypeError("call the decorator, as in @plugin.action()")


def _explain(error: Exception) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"
