"""The methods of A2A 1.0 over JSON-RPC, for one agent. The SDK checks their parameters."""

import asyncio
import base64
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from a2a import types
from a2a.utils import errors
from a2a.utils.error_handlers import build_error_details
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size
from fastapi import Response
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound
from perdure.core.ids import derived_id, new_id
from perdure.core.models import read_as
from perdure.core.records import ENDED, Execution
from perdure.features.a2a import tasks
from perdure.features.a2a.service import TaskQuery
from perdure.features.a2a.tasks import INPUT_REQUIRED, TaskView
from perdure.features.conversations.service import TurnRequest
from perdure.features.executions.launch import hash_request
from perdure.http.locations import build_base_url
from perdure.http.protocols.a2a_messages import Said, choose_item, names_an_item, read_answer
from perdure.http.protocols.a2a_stream import UpdateWriter
from perdure.http.protocols.agents import encode_frames, pin_agent, read_traits
from perdure.http.protocols.answer_text import AnswerText
from perdure.http.protocols.starting import start_once
from perdure.http.routing import AuthedRequest, read_bytes, reply
from perdure.http.streaming import Stream
from perdure.runtime.request import ExecutionRequest

BLOCKING_SECONDS = 240
"""After that a task is returned as it is. Node's `fetch` gives up on a reply at 300."""
DEFAULT_PAGE_SIZE = 50
MAX_GUIDANCE_CHARS = 8000
_GUIDANCE = "guidance"
_IDS = (str, int, type(None))
_FILTERS: dict[str, str] = {state: status for status, state in tasks.STATES.items()}
_FILTERS |= {tasks.WORKING: "running", INPUT_REQUIRED: "asking"}


async def answer_call(request: AuthedRequest, agent: str, *, may_push: bool) -> Response:
    """Answer one JSON-RPC request. A refusal of the key, or an outage, stays an HTTP error."""
    id = None
    try:
        call = _parse(await read_bytes(request), request.headers.get("content-type", ""))
        id = call.get("id")
        _check_version(request.headers.get("a2a-version"))
        if call["method"] not in _METHODS:
            raise errors.MethodNotFoundError(f"A2A 1.0 has no method {call['method'][:100]!r}.")
        kind, method = _METHODS[call["method"]]
        written = call.get("params", {})
        params = _read_params(kind, written)
        result = await method(_Call(request, agent, id, written, may_push), params)
    except errors.A2AError as error:
        return reply(_wrap_error(id, error))
    except (Invalid, Conflict, NotFound) as refusal:
        return reply(_wrap_error(id, errors.InvalidParamsError(refusal.message)))
    return result if isinstance(result, Response) else reply(_wrap(id, result))


@dataclass(frozen=True)
class _Call:
    """One request to one agent."""

    request: AuthedRequest
    reference: str
    id: Json
    written: Json
    """Its parameters, as JSON."""
    may_push: bool

    async def send_message(self, params: types.SendMessageRequest) -> Json:
        execution = await self._take_message(params)
        if not params.configuration.return_immediately:
            execution = await self._wait(execution)
        view = await self._view(execution)
        if await self._replies_with_message(view):
            message = view.make_message(tasks.ANSWER, "ROLE_AGENT", view.list_answer_parts())
            return {"message": {name: v for name, v in message.items() if name != "taskId"}}
        return {"task": await self._describe(view, params.configuration)}

    async def send_streaming_message(self, params: types.SendMessageRequest) -> Response:
        self.request.reserve_stream()
        execution = await self._take_message(params)
        return await self._stream(execution, params.configuration, ends_at_question=True)

    async def subscribe_to_task(self, params: types.SubscribeToTaskRequest) -> Response:
        execution = await self._find(params.id)
        _require_open(execution)
        return await self._stream(execution, types.GetTaskRequest(), ends_at_question=False)

    async def get_task(self, params: types.GetTaskRequest) -> Json:
        validate_history_length(params)
        return await self._describe(await self._view(await self._find(params.id)), params)

    async def list_tasks(self, params: types.ListTasksRequest) -> Json:
        size = params.page_size if params.HasField("page_size") else DEFAULT_PAGE_SIZE
        validate_page_size(size)
        validate_history_length(params)
        written = self.written.get("status") or 0  # the SDK lets an unknown state pass
        if written not in (*types.TaskState.keys(), *types.TaskState.values()):
            raise errors.InvalidParamsError(
                "status: it must be a state such as TASK_STATE_WORKING."
            )
        state = types.TaskState.Name(params.status)
        has_time = params.HasField("status_timestamp_after")
        query = TaskQuery(
            context_id=params.context_id.replace("\0", " ") or None,
            state=_FILTERS.get(state, state) if params.status else None,
            changed_after=params.status_timestamp_after.ToDatetime(UTC) if has_time else None,
            after=_decode_cursor(params.page_token) if params.page_token else None,
            limit=size + 1,
        )
        request = self.request
        found, total = await request.services.a2a.search(request.caller, self._agent, query)
        views = [await self._view(execution) for execution in found[:size]]
        return {
            "tasks": [await self._describe(v, params, params.include_artifacts) for v in views],
            "nextPageToken": _encode_cursor(found[size - 1]) if len(found) > size else "",
            "pageSize": size,
            "totalSize": total,
        }

    async def cancel_task(self, params: types.CancelTaskRequest) -> Json:
        execution = await self._find(params.id)
        if execution.status not in ENDED:
            executions = self.request.services.executions
            execution = await executions.cancel(self.request.caller.tenant, execution.id)
            if execution.status not in ("completed", "failed"):
                return await self._describe(await self._view(execution), types.GetTaskRequest())
        raise errors.TaskNotCancelableError(f"The task is already {execution.status}.")

    async def create_push_config(self, params: types.TaskPushNotificationConfig) -> Json:
        execution = await self._find(params.task_id)
        return await self._put_push_config(execution, self._check_push_config(params))

    async def get_push_config(self, params: types.GetTaskPushNotificationConfigRequest) -> Json:
        for config in (await self.list_push_configs(params))["configs"]:
            if config["id"] == params.id:
                return config
        raise errors.TaskNotFoundError("The task has no such push configuration.")

    async def list_push_configs(self, params: types.GetTaskPushNotificationConfigRequest) -> Json:
        id = (await self._find(params.task_id)).id
        configs = await self.request.services.a2a.list_push_configs(self.request.caller, id)
        return {"configs": [_hide_credentials(config) for config in configs], "nextPageToken": ""}

    async def delete_push_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest
    ) -> Json:
        id = (await self._find(params.task_id)).id
        await self.request.services.a2a.delete_push_config(self.request.caller, id, params.id)
        return {}

    async def get_extended_card(self, params: types.GetExtendedAgentCardRequest) -> Json:
        raise errors.UnsupportedOperationError("The agent's card is all that there is.")

    @property
    def _agent(self) -> str:
        return self.reference.partition("@")[0]

    @property
    def _base_url(self) -> str:
        return build_base_url(self.request, self.request.services.settings.path_prefix)

    async def _find(self, id: str) -> Execution:
        request = self.request
        is_an_id = id.isascii() and id.isprintable()
        found = is_an_id and await request.services.a2a.find(request.caller, self._agent, id)
        if not found:
            raise errors.TaskNotFoundError(f"There is no task {id[:100]!r}.")
        return found

    async def _view(self, execution: Execution) -> TaskView:
        is_public = self.request.caller.user is not None
        return await self.request.services.a2a.view(execution, is_public=is_public)

    async def _describe(self, view: TaskView, asked: Json, with_artifacts: bool = True) -> Json:
        """Describe a task, with as much history as `asked` says."""
        a2a = self.request.services.a2a
        length = asked.history_length if asked.HasField("history_length") else None
        tenant = self.request.caller.tenant
        artifacts = await a2a.list_artifacts(tenant, view, self._base_url) if with_artifacts else []
        return view.as_task(artifacts, await a2a.read_history(view, length))

    async def _take_message(self, params: types.SendMessageRequest) -> Execution:
        """Start a task, or pass the message on to the one that it names."""
        configuration = params.configuration
        validate_history_length(configuration)
        push = None
        if configuration.HasField("task_push_notification_config"):
            push = self._check_push_config(configuration.task_push_notification_config)
        message = params.message
        said = Said.read(message, self.written["message"])
        execution = await (self._go_on if message.task_id else self._start)(message, said)
        if push:
            await self._put_push_config(execution, push)
        return execution

    async def _start(self, message: types.Message, said: Said) -> Execution:
        prefixes = self.request.caller.bounds.get_prefixes("sessions")
        mark = {"message_id": message.message_id}
        if metadata := self.written["message"].get("metadata"):
            mark["metadata"] = metadata
        fields: Json = {
            "agent": self.reference,
            "input": said.value,
            "session": message.context_id or (prefixes[0] + new_id("ctx") if prefixes else None),
            "metadata": {"a2a": mark},
        }
        fields |= {"attachments": said.attachments} if said.attachments else {}
        turn = TurnRequest(read_as(ExecutionRequest, fields), is_from_page=True)
        return await start_once(self.request, turn, self._identify(message), answers_again=True)

    async def _go_on(self, message: types.Message, said: Said) -> Execution:
        """Answer what the task waits for, or else guide it.

        A message that comes again goes where it first went, whatever the task asks by then.
        """
        services = self.request.services
        caller = self.request.caller
        view = await self._view(await self._find(message.task_id))
        id = view.execution.id
        if message.context_id not in ("", view.context_id):
            raise errors.InvalidParamsError("message.contextId: it is not the task's.")
        sender = [caller.key_id, caller.resolve_user(None)]
        key = derived_id("a2a", hash_request([sender, self._identify(message)]).hex())
        target = await services.a2a.find_target(id, key)
        if target is None:
            _require_open(view.execution)
            target = await services.a2a.keep_target(id, key, _choose_target(view, said))
        elif view.execution.status in ENDED:
            return view.execution
        if target == _GUIDANCE:
            text = codec.as_text(said.value)
            return await services.tasks.guide(caller, id, text, caller.name, key)
        await services.inbox.resolve(caller, target, read_answer(said, view.items))
        return await services.executions.get(caller.tenant, id)

    def _identify(self, message: types.Message) -> Json:
        """Return what is the same whenever a message is sent."""
        return [message.message_id, message.context_id, self.written["message"]["parts"]]

    async def _wait(self, execution: Execution) -> Execution:
        """Wait until the task has ended or asks, which a sleep or a signal does not make it do."""
        request = self.request
        executions = request.services.executions
        tenant = request.caller.tenant
        deadline = time.monotonic() + BLOCKING_SECONDS
        async with request.while_valid():
            while (seconds := deadline - time.monotonic()) > 0:
                execution = await executions.wait_until_settled(
                    tenant, execution.id, seconds, execution
                )
                is_asking = TaskView(execution, is_public=False).state == INPUT_REQUIRED
                if execution.status != "waiting" or is_asking:
                    break
                await asyncio.sleep(min(seconds, 1))
        return execution

    async def _replies_with_message(self, view: TaskView) -> bool:
        """Tell whether the agent that gave the answer is one that wants no task shown for it."""
        execution = view.execution
        if not view.list_answer_parts() or view.items:
            return False
        is_own = execution.answered_by in (None, execution.agent)
        reference = pin_agent(execution) if is_own else execution.answered_by or ""
        try:
            agent = await self.request.services.agents.get(self.request.caller.tenant, reference)
        except NotFound:
            return False
        return agent.definition.get("a2a_reply") == "message"

    async def _stream(
        self, execution: Execution, asked: Json, *, ends_at_question: bool
    ) -> Response:
        request = self.request
        view = await self._view(execution)
        first = {"task": await self._describe(view, asked)}
        traits = await read_traits(request, execution)
        text = AnswerText(is_live=traits.is_live)
        writer = UpdateWriter(
            request.services.a2a,
            request.caller.tenant,
            self._base_url,
            view,
            text,
            ends_at_question,
        )
        is_over = execution.status in ENDED or (ends_at_question and view.state == INPUT_REQUIRED)

        async def encode_updates() -> AsyncGenerator[bytes]:
            yield encode_frames([_wrap(self.id, first)])
            if not is_over:
                async for update in writer.follow(stream.replay()):
                    yield encode_frames([_wrap(self.id, update)])

        def encode_error(code: str, message: str) -> bytes:
            return encode_frames([_wrap_error(self.id, errors.InternalError(message))])

        with Stream(request.services, execution.id) as stream:
            return stream.send(execution, encode_updates(), encode_error)

    def _check_push_config(self, params: types.TaskPushNotificationConfig) -> Json:
        if not self.may_push:
            cause = "A key with bounds needs an agent that has `overridable: [webhook]`."
            raise errors.PushNotificationNotSupportedError(cause)
        validate_proto_required_fields(params)
        config = {name: v for name, v in MessageToDict(params).items() if name != "tenant"}
        if len(params.id) > 200 or not params.id.isprintable():
            raise errors.InvalidParamsError("id: it may have up to 200 printable characters.")
        self.request.services.a2a.check_push_config(config)
        return config

    async def _put_push_config(self, execution: Execution, config: Json) -> Json:
        config = {"id": derived_id("push", config["url"])} | config | {"taskId": execution.id}
        await self.request.services.a2a.put_push_config(self.request.caller, execution.id, config)
        return _hide_credentials(config)


_METHODS: dict[str, tuple[Json, Callable[[_Call, Json], Awaitable[Json]]]] = {
    "SendMessage": (types.SendMessageRequest, _Call.send_message),
    "SendStreamingMessage": (types.SendMessageRequest, _Call.send_streaming_message),
    "SubscribeToTask": (types.SubscribeToTaskRequest, _Call.subscribe_to_task),
    "GetTask": (types.GetTaskRequest, _Call.get_task),
    "ListTasks": (types.ListTasksRequest, _Call.list_tasks),
    "CancelTask": (types.CancelTaskRequest, _Call.cancel_task),
    "CreateTaskPushNotificationConfig": (
        types.TaskPushNotificationConfig,
        _Call.create_push_config,
    ),
    "GetTaskPushNotificationConfig": (
        types.GetTaskPushNotificationConfigRequest,
        _Call.get_push_config,
    ),
    "ListTaskPushNotificationConfigs": (
        types.ListTaskPushNotificationConfigsRequest,
        _Call.list_push_configs,
    ),
    "DeleteTaskPushNotificationConfig": (
        types.DeleteTaskPushNotificationConfigRequest,
        _Call.delete_push_config,
    ),
    "GetExtendedAgentCard": (types.GetExtendedAgentCardRequest, _Call.get_extended_card),
}


def _parse(body: bytes, content_type: str) -> Json:
    if "json" not in content_type.lower():
        raise errors.ContentTypeNotSupportedError("Send `Content-Type: application/json`.")
    try:
        call = codec.without_surrogates(codec.loads_untrusted(body))
    except ValueError as error:
        raise errors.JSONParseError(f"The body is not valid JSON: {error}.") from None
    is_call = isinstance(call, dict) and call.get("jsonrpc") == "2.0"
    if not (is_call and isinstance(call.get("method"), str) and type(call.get("id")) in _IDS):
        raise errors.InvalidRequestError("Send one JSON-RPC 2.0 request, with a method.")
    return call


def _check_version(version: str | None) -> None:
    """Refuse another major version. A request with none is told apart by its method's name."""
    if version and version.partition(".")[0].strip() != "1":
        raise errors.VersionNotSupportedError(f"This agent speaks A2A 1.0, not {version[:20]}.")


def _read_params(kind: Json, written: Json) -> Json:
    if not isinstance(written, dict):
        raise errors.InvalidParamsError("params: it must be an object.")
    try:
        params = ParseDict(written, kind(), ignore_unknown_fields=True)
    except (ParseError, TypeError, ValueError, OverflowError) as error:
        raise errors.InvalidParamsError(f"params: {str(error)[:500]}") from None
    validate_proto_required_fields(params)
    return params


def _choose_target(view: TaskView, said: Said) -> str:
    """Return the id of the inbox item that a message to an open task answers, or `_GUIDANCE`."""
    if view.state == INPUT_REQUIRED or view.pending or names_an_item(said, view.items):
        return choose_item(said, view.items).id
    text = codec.as_text(said.value).strip()
    if view.is_public or said.attachments or not 0 < len(text) <= MAX_GUIDANCE_CHARS:
        cause = "The task is working. It takes only a key's guidance, as a short text."
        raise errors.UnsupportedOperationError(cause)
    return _GUIDANCE


def _require_open(execution: Execution) -> None:
    if execution.status in ENDED:
        raise errors.UnsupportedOperationError(f"The task is already {execution.status}.")


def _wrap(id: Json, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def _wrap_error(id: Json, error: errors.A2AError) -> Json:
    code = errors.JSON_RPC_ERROR_CODE_MAP[type(error)]
    described = {"code": code, "message": str(error), "data": build_error_details(error)}
    return {"jsonrpc": "2.0", "id": id, "error": described}


def _hide_credentials(config: Json) -> Json:
    if authentication := config.get("authentication"):
        return config | {"authentication": {"scheme": authentication["scheme"]}}
    return config


def _encode_cursor(last: Execution) -> str:
    position = f"{tasks.get_change_time(last).isoformat()} {last.id}"
    return base64.urlsafe_b64encode(position.encode()).decode()


def _decode_cursor(token: str) -> tuple[datetime, str]:
    try:
        changed, id = base64.urlsafe_b64decode(token).decode().split(" ")
        return datetime.fromisoformat(changed).astimezone(UTC), id
    except (ValueError, OverflowError):
        raise errors.InvalidParamsError("pageToken: it is not one that was given out.") from None
