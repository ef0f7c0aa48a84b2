"""The same client for programs with no event loop. It holds no logic: it only forwards."""

import asyncio
import signal
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from perdure.client.answer import Update
from perdure.client.chain import Chain
from perdure.client.client import RETRIES, TIMEOUT, AsyncClient
from perdure.client.connection import drop_none
from perdure.client.credential import TokenSource
from perdure.client.declaring import FlowBuilder, convert_fields
from perdure.client.files import AsyncFiles
from perdure.client.functions import Function
from perdure.client.resources import AsyncDefine, AsyncInbox, AsyncKeys
from perdure.client.revisions import AsyncRevisions
from perdure.client.runs import AsyncRun, View
from perdure.client.skills import AsyncSkills
from perdure.client.users import AsyncSessions, AsyncUsers
from perdure.client.worker import CONCURRENCY, DRAIN_SECONDS
from perdure.client.workspaces import AsyncRecords, AsyncWorkspace

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class _Loop:
    """An event loop on a thread of its own, so that any thread may call, even one with a loop."""

    def __init__(self, client: AsyncClient) -> None:
        self._loop = asyncio.new_event_loop()
        stopping = asyncio.Event()
        loop = self._loop

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(stopping.wait())
                runner.run(client.close())

        self._thread = threading.Thread(target=serve, name="perdure-client", daemon=True)
        self._stop = weakref.finalize(self, loop.call_soon_threadsafe, stopping.set)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._stop.alive and self._thread.is_alive()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        if not self.is_open:
            raise RuntimeError("The client is closed, or was made before this process forked.")
        if threading.current_thread() is self._thread:
            raise RuntimeError("An async function cannot call the Client that serves it.")

        async def run() -> T:
            return await function()

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        self._stop()
        self._thread.join()


class _Facade:
    def __init__(self, inner: Any, loop: _Loop) -> None:
        self._inner = inner
        self._loop = loop


def _make_blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: _Facade, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.call(lambda: method(self._inner, *args, **kwargs))

    return call


@contextmanager
def _stop_on_signal(stop: threading.Event) -> Iterator[None]:
    """Have the first SIGINT or SIGTERM set the event. Only the main thread can handle signals."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    earlier = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop.set()

    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()


class Inbox(_Facade):
    """The blocking form of `AsyncInbox`."""

    get = _make_blocking(AsyncInbox.get)
    approve = _make_blocking(AsyncInbox.approve)
    deny = _make_blocking(AsyncInbox.deny)
    answer = _make_blocking(AsyncInbox.answer)
    decide = _make_blocking(AsyncInbox.decide)
    claim = _make_blocking(AsyncInbox.claim)
    list = _make_blocking(AsyncInbox.list)


class Keys(_Facade):
    """The blocking form of `AsyncKeys`."""

    create = _make_blocking(AsyncKeys.create)
    revoke = _make_blocking(AsyncKeys.revoke)
    list = _make_blocking(AsyncKeys.list)


class Define(_Facade):
    """The blocking form of `AsyncDefine`."""

    agent = _make_blocking(AsyncDefine.agent)
    flow = _make_blocking(AsyncDefine.flow)
    action = _make_blocking(AsyncDefine.action)
    mcp_server = _make_blocking(AsyncDefine.mcp_server)


class Revisions(_Facade):
    """The blocking form of `AsyncRevisions`."""

    get = _make_blocking(AsyncRevisions.get)
    label = _make_blocking(AsyncRevisions.label)
    unlabel = _make_blocking(AsyncRevisions.unlabel)
    revisions = _make_blocking(AsyncRevisions.revisions)
    list = _make_blocking(AsyncRevisions.list)


class Users(_Facade):
    """The blocking form of `AsyncUsers`."""

    token = _make_blocking(AsyncUsers.token)
    get = _make_blocking(AsyncUsers.get)
    set_limits = _make_blocking(AsyncUsers.set_limits)
    drop_limits = _make_blocking(AsyncUsers.drop_limits)
    memories = _make_blocking(AsyncUsers.memories)
    delete_memory = _make_blocking(AsyncUsers.delete_memory)
    delete = _make_blocking(AsyncUsers.delete)


class Sessions(_Facade):
    """The blocking form of `AsyncSessions`."""

    get = _make_blocking(AsyncSessions.get)
    put = _make_blocking(AsyncSessions.put)
    turns = _make_blocking(AsyncSessions.turns)
    memories = _make_blocking(AsyncSessions.memories)
    delete_memory = _make_blocking(AsyncSessions.delete_memory)
    delete = _make_blocking(AsyncSessions.delete)
    list = _make_blocking(AsyncSessions.list)


class Skills(_Facade):
    """The blocking form of `AsyncSkills`."""

    install = _make_blocking(AsyncSkills.install)
    upload = _make_blocking(AsyncSkills.upload)
    reload = _make_blocking(AsyncSkills.reload)
    get = _make_blocking(AsyncSkills.get)
    file = _make_blocking(AsyncSkills.file)
    trust = _make_blocking(AsyncSkills.trust)
    distrust = _make_blocking(AsyncSkills.distrust)
    retire = _make_blocking(AsyncSkills.retire)
    list = _make_blocking(AsyncSkills.list)


class Files(_Facade):
    """The blocking form of `AsyncFiles`."""

    put = _make_blocking(AsyncFiles.put)
    get = _make_blocking(AsyncFiles.get)
    text = _make_blocking(AsyncFiles.text)
    delete = _make_blocking(AsyncFiles.delete)
    reread = _make_blocking(AsyncFiles.reread)
    versions = _make_blocking(AsyncFiles.versions)
    list = _make_blocking(AsyncFiles.list)
    upload_folder = _make_blocking(AsyncFiles.upload_folder)
    download_folder = _make_blocking(AsyncFiles.download_folder)


class Records(_Facade):
    """The blocking form of `AsyncRecords`."""

    put = _make_blocking(AsyncRecords.put)
    put_many = _make_blocking(AsyncRecords.put_many)
    get = _make_blocking(AsyncRecords.get)
    delete = _make_blocking(AsyncRecords.delete)
    list = _make_blocking(AsyncRecords.list)


class Workspace(_Facade):
    """The blocking form of `AsyncWorkspace`."""

    get = _make_blocking(AsyncWorkspace.get)
    delete = _make_blocking(AsyncWorkspace.delete)
    retrieve = _make_blocking(AsyncWorkspace.retrieve)
    grep = _make_blocking(AsyncWorkspace.grep)

    def __init__(self, inner: AsyncWorkspace, loop: _Loop) -> None:
        super().__init__(inner, loop)
        self.name = inner.name
        self.files = Files(inner.files, loop)
        self.records = Records(inner.records, loop)


class Run(_Facade, Generic[T]):
    """A handle on one execution. It is the blocking form of `AsyncRun`."""

    _inner: AsyncRun[T]

    get = _make_blocking(AsyncRun.get)
    wait = _make_blocking(AsyncRun.wait)
    cancel = _make_blocking(AsyncRun.cancel)
    signal = _make_blocking(AsyncRun.signal)
    guide = _make_blocking(AsyncRun.guide)
    rate = _make_blocking(AsyncRun.rate)
    renew_secrets = _make_blocking(AsyncRun.renew_secrets)
    seal = _make_blocking(AsyncRun.seal)
    token = _make_blocking(AsyncRun.token)
    requests = _make_blocking(AsyncRun.requests)

    @property
    def id(self) -> str:
        return self._inner.id

    def result(self, timeout: float | None = None) -> T:
        return self._loop.call(lambda: self._inner.result(timeout))

    def fork(
        self,
        from_step: str | None = None,
        *,
        model: str | None = None,
        agent: str | None = None,
        repeat_writes: bool = False,
    ) -> "Run[T]":
        forking = partial(
            self._inner.fork, from_step, model=model, agent=agent, repeat_writes=repeat_writes
        )
        return Run(self._loop.call(forking), self._loop)

    def retry(
        self,
        *,
        model: str | None = None,
        agent: str | None = None,
        repeat_writes: bool = False,
        in_session: bool = False,
        secrets: Mapping[str, str] | None = None,
    ) -> "Run[T]":
        retrying = partial(
            self._inner.retry,
            model=model,
            agent=agent,
            repeat_writes=repeat_writes,
            in_session=in_session,
            secrets=secrets,
        )
        return Run(self._loop.call(retrying), self._loop)

    def stream(self, *, type: View = "all", until_waiting: bool = False) -> Generator[Update]:
        updates = self._inner.stream(type=type, until_waiting=until_waiting)
        while update := self._loop.call(lambda: anext(updates, None)):
            try:
                yield update
            except GeneratorExit:
                if self._loop.is_open:
                    self._loop.call(updates.aclose)
                raise


class Client(_Facade):
    """A client that blocks. It has the methods of `AsyncClient`, which documents them."""

    _inner: AsyncClient

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        token: str | TokenSource | None = None,
        retries: int = RETRIES,
        timeout: float = TIMEOUT,
    ) -> None:
        inner = AsyncClient(url, key, token=token, retries=retries, timeout=timeout)
        loop = _Loop(inner)
        super().__init__(inner, loop)
        self.inbox = Inbox(inner.inbox, loop)
        self.keys = Keys(inner.keys, loop)
        self.define = Define(inner.define, loop)
        self.agents = Revisions(inner.agents, loop)
        self.flows = Revisions(inner.flows, loop)
        self.users = Users(inner.users, loop)
        self.sessions = Sessions(inner.sessions, loop)
        self.skills = Skills(inner.skills, loop)

    executions = _make_blocking(AsyncClient.executions)
    retry_failed = _make_blocking(AsyncClient.retry_failed)
    workflows = _make_blocking(AsyncClient.workflows)
    workspaces = _make_blocking(AsyncClient.workspaces)
    send = _make_blocking(AsyncClient.send)

    def agent(self, name: str | None = None) -> "Request[Any]":
        return Request(self, drop_none({"agent": name}))

    def flow(self, flow: str | Mapping[str, Any] | FlowBuilder) -> "Request[Any]":
        return Request(self, convert_fields({"flow": flow}))

    def workflow(self, name: str) -> "Request[Any]":
        return Request(self, {"workflow": name})

    def workspace(self, name: str) -> Workspace:
        return Workspace(self._inner.workspace(name), self._loop)

    def serve(
        self,
        *functions: Function,
        concurrency: int = CONCURRENCY,
        stop: threading.Event | None = None,
        drain_seconds: float = DRAIN_SECONDS,
    ) -> None:
        """Do as `AsyncClient.serve` does. In the main thread, SIGINT and SIGTERM stop it too."""
        stop = stop or threading.Event()
        serve = partial(
            self._inner.serve,
            *functions,
            concurrency=concurrency,
            stop=stop,
            drain_seconds=drain_seconds,
        )
        with _stop_on_signal(stop):
            self._loop.call(serve)

    @overload
    def attach(self, id: str, output: type[T], *, serve: Iterable[Function] = ()) -> Run[T]: ...
    @overload
    def attach(
        self, id: str, output: None = None, *, serve: Iterable[Function] = ()
    ) -> Run[Any]: ...
    def attach(self, id: str, output: Any = None, *, serve: Iterable[Function] = ()) -> Run[Any]:
        return Run(self._inner.attach(id, output, serve=serve), self._loop)

    def close(self) -> None:
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Request(Chain, Generic[T]):
    """A request that is being built. It is the blocking form of `AsyncRequest`."""

    def __init__(self, client: Client, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self._client = client

    @overload
    def output(self, shape: type[U], **options: Any) -> "Request[U]": ...
    @overload
    def output(self, shape: dict[str, Any], **options: Any) -> "Request[dict[str, Any]]": ...
    def output(self, shape: Any, **options: Any) -> "Request[Any]":
        return self._set_output(shape, options)

    def start(self, idempotency_key: str | None = None) -> Run[T]:
        inner = self._client._inner
        loop = self._client._loop
        prepared = self._prepare()
        return Run(loop.call(lambda: inner._start(prepared, idempotency_key)), loop)

    def run(self, timeout: float | None = None) -> T:
        return self.start().result(timeout)
