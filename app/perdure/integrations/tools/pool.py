"""The one lifecycle of resources: started when first needed, shared, checked, and released.

Each instance lives in a task of its own, which opens it and closes it. So whoever happened to need
it first can be cancelled without harm to the others.
"""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Generic, Literal, TypeVar

from perdure.core.events import (
    Event,
    ResourceFailed,
    ResourceProgress,
    ResourceReady,
    ResourceStarting,
)
from perdure.core.records import Error, Isolation
from perdure.runtime.actions.action import NotSent, ResourceUnavailable, SignInRequired
from perdure.runtime.actions.context import ActionContext

log = logging.getLogger(__name__)

T = TypeVar("T")
OnProgress = Callable[[str], None]
IDLE_SECONDS = 600.0
CLOSE_SECONDS = 5.0


class Resource(Generic[T]):
    """Something that actions need started or probed. `T` is what they then work with."""

    name: str
    scope: Literal["process", "tenant", "execution"] = "process"
    variant: Hashable = None
    """Tells apart the instances of one execution, such as by the credentials that they hold."""

    def open(self, progress: OnProgress) -> AbstractAsyncContextManager[T]:
        """Start or probe it. Raises ResourceUnavailable."""
        raise NotImplementedError

    async def is_healthy(self, handle: T) -> bool:
        return True

    def isolation(self, handle: T) -> Isolation | None:
        return None

    def describe(self, handle: T) -> str:
        """Describe it for `perdure doctor`."""
        return "ready"


class Instance(Generic[T]):
    """One started resource, and the task that keeps it open."""

    def __init__(
        self, resource: Resource[T], forget: Callable[[], None], may_idle_out: bool
    ) -> None:
        self._may_idle_out = may_idle_out
        self.resource = resource
        self._forget = forget
        self._loop = asyncio.get_running_loop()
        self.ready: asyncio.Future[T] = self._loop.create_future()
        self.listeners: list[OnProgress] = []
        self.announced_to: set[int] = set()
        self.users = 0
        self._last_used = self._loop.time()
        self._retired = asyncio.Event()
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    def retire(self) -> None:
        self._forget()
        self._retired.set()
        if not self.ready.done():
            self.task.cancel()

    def touch(self) -> None:
        self._last_used = self._loop.time()

    async def _run(self) -> None:
        name = self.resource.name
        try:
            async with self.resource.open(self._report_progress) as handle:
                self.ready.set_result(handle)
                await self._wait_until_unwanted()
                self._forget()
        except ResourceUnavailable as error:
            self._fail(error)
        except Exception as error:
            log.warning("The resource %s broke: %s", name, type(error).__name__)
            self._fail(
                ResourceUnavailable(
                    f"{name} broke: {type(error).__name__}.", "Run `perdure doctor`."
                )
            )
        finally:
            self._fail(ResourceUnavailable(f"{name} was stopped as it started.", "Try again."))
            self._forget()

    async def _wait_until_unwanted(self) -> None:
        while not self._retired.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._retired.wait(), IDLE_SECONDS / 4)
            is_idle = not self.users and self._loop.time() - self._last_used > IDLE_SECONDS
            if is_idle and self._may_idle_out:
                return

    def _fail(self, error: ResourceUnavailable) -> None:
        if not self.ready.done():
            self.ready.set_exception(error)
            self.ready.exception()  # nobody may be waiting any more

    def _report_progress(self, message: str) -> None:
        for listener in self.listeners:
            listener(message)


class ResourcePool:
    """A process's started resources, by their scope."""

    def __init__(self) -> None:
        self._instances: dict[Hashable, Instance[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def prepare(self, resource: Resource[T], action_context: ActionContext) -> T:
        """Return a healthy one, with `resource.*` events on the way. Raises ResourceUnavailable."""
        try:
            instance = await self._get_healthy(resource, action_context.tenant, action_context)
        except SignInRequired:
            raise
        except ResourceUnavailable as error:
            cause = Error(code=error.code, message=error.cause)
            action_context.emit(
                ResourceFailed(resource=resource.name, error=cause, remedy=error.remedy)
            )
            raise
        handle = instance.ready.result()
        holder = id(action_context.holder)
        if holder not in instance.announced_to:
            instance.announced_to.add(holder)
            action_context.at_end(lambda: instance.announced_to.discard(holder))
            action_context.emit(
                ResourceReady(resource=resource.name, isolation=resource.isolation(handle))
            )
        return handle

    async def get_shared(self, resource: Resource[T], tenant: str) -> T:
        """Return one for no execution in particular. Raises ResourceUnavailable."""
        return (await self._get_healthy(resource, tenant, None)).ready.result()

    @asynccontextmanager
    async def use(self, resource: Resource[T], action_context: ActionContext) -> AsyncIterator[T]:
        """Yield what `prepare` returned, and keep it from being released.

        Raises NotSent if it is gone.
        """
        instance = self._instances.get(_derive_key(resource, action_context.tenant, action_context))
        if instance is None or not instance.ready.done():
            try:
                instance = await self._get_healthy(resource, action_context.tenant, action_context)
            except SignInRequired:
                raise
            except ResourceUnavailable as error:
                raise NotSent(str(error)) from None
        instance.users += 1
        try:
            yield instance.ready.result()
        finally:
            instance.users -= 1
            instance.touch()

    def discard(self, handle: object) -> None:
        """Drop a broken one, so that the next call gets a new one."""
        for instance in list(self._instances.values()):
            if instance.ready.done() and instance.ready.result() is handle:
                instance.retire()

    async def close(self) -> None:
        for instance in list(self._instances.values()):
            instance.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSE_SECONDS)

    async def _get_healthy(
        self, resource: Resource[T], tenant: str, action_context: ActionContext | None
    ) -> Instance[T]:
        key = _derive_key(resource, tenant, action_context)
        instance: Instance[T] | None = self._instances.get(key)
        # One that is in use shows its health there, and may be too busy to answer a check.
        if instance and instance.ready.done() and not instance.users:
            is_healthy = await resource.is_healthy(instance.ready.result())
            if not is_healthy and not instance.users:
                instance.retire()
        instance = self._instances.get(key) or self._start(resource, key, action_context)
        instance.touch()
        if not instance.ready.done():
            emit: Callable[[Event], None] = (
                action_context.emit if action_context else lambda event: None
            )
            emit(ResourceStarting(resource=resource.name))
            instance.listeners.append(
                lambda message: emit(ResourceProgress(resource=resource.name, message=message))
            )
        try:
            await asyncio.shield(instance.ready)
        finally:
            if instance.ready.done():
                instance.listeners.clear()
        return instance

    def _start(
        self, resource: Resource[T], key: Hashable, action_context: ActionContext | None
    ) -> Instance[T]:
        def forget() -> None:
            if self._instances.get(key) is instance:
                del self._instances[key]

        is_own = action_context is not None and resource.scope == "execution"
        may_idle_out = not is_own and resource.scope != "process"
        instance = Instance(resource, forget, may_idle_out)
        self._instances[key] = instance
        self._tasks.add(instance.task)
        instance.task.add_done_callback(self._tasks.discard)
        if action_context and is_own:
            action_context.at_end(instance.retire)
        return instance


def _derive_key(
    resource: Resource[Any], tenant: str, action_context: ActionContext | None
) -> Hashable:
    if resource.scope == "process":
        return resource.name
    if action_context and resource.scope == "execution":
        return resource.name, action_context.holder, resource.variant
    return resource.name, tenant
