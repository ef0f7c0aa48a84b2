"""What a workflow's code asks the driver to do, and how a replay recognises each request."""

import copy
import hashlib
import json
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from perdure.core.authority import Approvers
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.models import TEN_YEARS, read_as
from perdure.core.records import Effect
from perdure.runtime.actions.action import ActionSpec, Retries
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.models.model import ModelRequest
from perdure.runtime.workflows.framework_model import FrameworkModel

Undo = Callable[[Any], object] | str | tuple[str, Callable[[Any], Mapping[str, Any]]]
"""A function of the result; an action that takes the same arguments; or an action, with a function
that makes its arguments from the result."""
STEP_TIMEOUT = 300.0
LONGEST_SLEEP = TEN_YEARS
_BETWEEN_TRIES = Backoff(first=0.5, longest=30.0, jitter=(1, 1.25))
_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,100}")


@dataclass(kw_only=True)
class _Command:
    name: str
    """Steps are numbered within their name, so it may repeat."""
    compared: object = None
    """What must be the same on a replay, besides the name."""
    result_type: TypeAdapter[Any] | None = None
    undo: Undo | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what is compared. It is a stored format."""
        text = json.dumps(to_data(self.compared, with_defaults=False), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(kw_only=True)
class CallFunction(_Command):
    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    spec: ActionSpec
    retries: Retries
    variables: Context
    """The context variables that the function sees."""
    shown_arguments: dict[str, Json] | None = None
    """What its record shows, if that is not what the function is called with."""


@dataclass(kw_only=True)
class CallAction(_Command):
    action: str
    arguments: dict[str, Json]
    retries: Retries | None


@dataclass(kw_only=True)
class RunAgent(_Command):
    agent: str | None
    spec: AgentSpec
    is_answer: bool


@dataclass(kw_only=True)
class RequestModel(_Command):
    model: FrameworkModel
    request: ModelRequest
    """As much of the request as the budget needs, to estimate its size."""


@dataclass(kw_only=True)
class AskPerson(_Command):
    kind: Literal["approval", "clarification", "decision"]
    prompt: str
    arguments: Json
    response_schema: dict[str, Json] | None
    timeout: float | None
    approvers: Approvers | None
    action: str | None = None
    """The tool whose call is to be approved. A denial then fails the command, with its reason."""


@dataclass(kw_only=True)
class Sleep(_Command):
    until: float
    """A POSIX time."""


Command = CallFunction | CallAction | RunAgent | RequestModel | AskPerson | Sleep


def make_function_call(
    name: str,
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    effect: Effect = "write",
    timeout: float = STEP_TIMEOUT,
    approval: bool = False,
    retry: int = 0,
) -> CallFunction:
    return CallFunction(
        name=name,
        compared=[args, kwargs],
        function=function,
        args=copy_data(args),
        kwargs=copy_data(kwargs),
        spec=_make_step_spec(effect, timeout, approval),
        retries=make_retries(retry),
        variables=copy_context(),
    )


def make_retries(retry: int) -> Retries:
    if type(retry) is not int or not 0 <= retry < 100:
        raise ValueError(f"retry is a number of further tries, from 0 to 99, not {retry!r}.")
    return Retries(max_tries=retry + 1, backoff=_BETWEEN_TRIES, after_failure=True)


@lru_cache(maxsize=256)
def _make_step_spec(effect: Effect, timeout: float, approval: bool) -> ActionSpec:
    rule = "always" if approval else "never"
    fields = {"kind": "function", "effect": effect, "timeout": timeout, "approval": rule}
    return read_as(ActionSpec, fields)


def check_name(name: object) -> str:
    """Return a step's name. Raises ValueError if it could not be part of a journal's path."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            f"{name!r} cannot name a step. Use up to 100 letters, digits, and any of _ . : -"
        )
    return name


def to_data(value: object, *, with_defaults: bool = True) -> Json:
    """Describe any value as JSON that is the same in every process.

    An object that is not data, such as a connection, becomes `<object>`. Without defaults, a model
    that gains an optional field is still described as before.
    """

    def convert(part: object) -> Json:
        if part is None or type(part) in (str, int, bool):
            return part
        if isinstance(part, BaseModel):
            part = part.model_dump(by_alias=True, exclude_defaults=not with_defaults)
        elif is_dataclass(part) and not isinstance(part, type):
            part = {field.name: getattr(part, field.name) for field in fields(part)}
        if isinstance(part, dict):
            return {str(convert(key)): convert(each) for key, each in part.items()}
        if isinstance(part, list | tuple):
            return [convert(each) for each in part]
        if isinstance(part, set | frozenset):
            return sorted(map(convert, part), key=json.dumps)
        if hasattr(part, "__next__"):  # describing an iterator would use it up
            return "<object>"
        return to_jsonable_python(
            part, bytes_mode="base64", inf_nan_mode="strings", fallback=lambda _: "<object>"
        )

    return convert(value)


def copy_data(value: Any) -> Any:
    """Copy containers, models and dataclasses, so that a step cannot change its workflow's."""
    if type(value) in (list, tuple):
        return type(value)(map(copy_data, value))
    if type(value) in (set, bytearray):
        return value.copy()
    if type(value) is deque:
        return deque(map(copy_data, value), value.maxlen)
    if type(value) in (dict, defaultdict, OrderedDict, Counter):
        mapping = value.copy()
        for key, each in value.items():
            mapping[key] = copy_data(each)
        return mapping
    if isinstance(value, BaseModel):
        model = value.model_copy()
        vars(model).update(copy_data(vars(value)))
        return model
    if is_dataclass(value) and not isinstance(value, type):
        instance = copy.copy(value)
        for field in fields(value):
            object.__setattr__(instance, field.name, copy_data(getattr(value, field.name)))
        return instance
    return value
