"""The fluent chain. Each link gives a new request, so a partial one can be kept and shared."""

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import TypeAdapter

from perdure.client.connection import drop_none
from perdure.client.declaring import convert_fields
from perdure.client.functions import Function, LocalAction
from perdure.client.links import Link
from perdure.client.skills import InstalledSkills, Skill
from perdure.client.validating import build_validator

OnBusy = Literal["enqueue", "reject", "interrupt", "rollback", "alongside"]
SkillsMode = Literal["model_decision", "required"]
Actions = str | Function
Skills = str | Skill | InstalledSkills
Attachable = bytes | str | os.PathLike[str]


class Prepared(NamedTuple):
    """A request as it is sent, with what its run needs."""

    body: dict[str, Any]
    shape: TypeAdapter[Any] | None
    served: tuple[LocalAction, ...]
    definitions: dict[str, dict[str, Any]]
    """The actions to store first, by name."""


class Chain:
    """The methods that build a request. Each returns a new one, unless it is a draft."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        self._body = dict(body)
        self._shape: TypeAdapter[Any] | None = None
        self._served: tuple[LocalAction, ...] = ()
        self._to_define: tuple[LocalAction, ...] = ()
        self._checks: tuple[Function, ...] | None = None
        self._input_is_goal = False
        self._is_draft = False
        self._link = Link(self, None, ())

    @property
    def body(self) -> dict[str, Any]:
        """The request's fields."""
        self._link.mark_used()
        return self._body

    @body.setter
    def body(self, body: dict[str, Any]) -> None:
        self._body = body

    def draft(self) -> Self:
        """Return a copy that each call changes in place, to be set up over several statements.

        Its `instruct`, `actions` and `skills` add to the earlier ones.
        """
        request = copy(self)
        request._link = Link(request, self._link, ["draft"])
        request._is_draft = True
        return request

    def set(self, /, **fields: Any) -> Self:
        """Set any fields of the request."""
        body = self._body | convert_fields(fields)
        request = self._derive(fields)
        request._body = body
        return request

    def input(self, value: Any) -> Self:
        return self.set(input=value)

    def info(self, value: Any) -> Self:
        """Add to earlier `info`: mappings merge, and anything else makes a list."""
        earlier = self._body.get("info")
        if isinstance(earlier, Mapping) and isinstance(value, Mapping):
            return self.set(info={**earlier, **value})
        if earlier is None:
            return self.set(info=value)
        return self.set(info=[*earlier, value] if isinstance(earlier, list) else [earlier, value])

    def instruct(self, value: Any) -> Self:
        earlier = self._body.get("instruct")
        if self._is_draft and earlier is not None:
            value = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
        return self._replace("instruct", value)

    def system(self, value: Any) -> Self:
        return self.set(system=value)

    def examples(self, value: Any) -> Self:
        return self.set(examples=value)

    def image(self, source: Attachable | None = None, *, stored: str | None = None) -> Self:
        """Attach an image, as `file` does. Its bytes tell its type."""
        return self.file(source, stored=stored)

    def file(
        self,
        source: Attachable | None = None,
        *,
        stored: str | None = None,
        name: str | None = None,
        media_type: str | None = None,
    ) -> Self:
        """Attach bytes, a URL or a local file, or else the workspace's file at `stored`."""
        if (source is None) == (stored is None):
            raise ValueError("Give either bytes, a URL or a local path, or else `stored`.")
        attachment = {"path": stored} if source is None else _describe_attachment(source)
        attachment |= drop_none({"name": name, "media_type": media_type})
        return self.set(attachments=[*self._body.get("attachments", ()), attachment])

    def model(self, alias: str) -> Self:
        return self.set(model=alias)

    def session(self, name: str, *, on_busy: OnBusy | None = None) -> Self:
        """Make the request a turn of a session. `on_busy` is what it does if another is open."""
        request = self.set(session=name)
        return request.set(on_busy=on_busy) if on_busy else request

    def replaces(self, turn: str) -> Self:
        """Take the place of that execution's turn, which leaves the history with all after it."""
        return self.set(replaces=turn)

    def user(self, id: str) -> Self:
        """Say which end user the execution is for."""
        return self.set(user=id)

    def context(self, /, **values: Any) -> Self:
        """Add to what actions, rules, flows and workflows are told. No model sees it."""
        return self.set(context=self._body.get("context", {}) | values)

    def secrets(self, /, **secrets: str) -> Self:
        """Add to the request's secrets, which are stored encrypted and never shown."""
        return self.set(secrets=self._body.get("secrets", {}) | secrets)

    def workspace(self, name: str) -> Self:
        return self.set(workspace=name)

    def actions(self, *actions: Actions | Sequence[Actions], define: bool = False) -> Self:
        """Set the actions. A function stands for the `client` action of its name, and serves it.

        With `define`, each function is stored at the start, as `define.action` would store it.
        """
        given = _flatten(actions)
        functions = tuple(map(LocalAction, filter(callable, given)))
        request = self._set_names("actions", [getattr(each, "__name__", each) for each in given])
        request._served = (*self._served, *functions)
        request._to_define = (*self._to_define, *functions) if define else self._to_define
        return request

    def skills(self, *names: Skills | Sequence[Skills], mode: SkillsMode | None = None) -> Self:
        """Set the skills, by name or as `client.skills` returned them."""
        if any(isinstance(each, Mapping) for each in _flatten(names)):
            raise TypeError(
                "Install a source with client.skills.install, and pass what it returns."
            )
        found = _flatten(getattr(each, "items", each) for each in _flatten(names))
        request = self._set_names("skills", [getattr(each, "reference", each) for each in found])
        return request.set(skills_mode=mode) if mode else request

    def dag(self, *tasks: Any, **options: Any) -> Self:
        """Run these tasks, as mappings or `perdure.flows` steps, or with `plan=` a model's."""
        written = [getattr(task, "written", task) for task in _flatten(tasks)]
        return self.set(dag=options | ({"tasks": written} if written else {}))

    def validate(self, *checks: Function) -> Self:
        """Check each answer here, with the output type's validators and then these functions.

        True or None accepts it. After False, a message or a ValueError, the model tries again.
        """
        request = self._derive(["validators"])
        request._checks = (*(self._checks or ()), *checks)
        return request

    def delegates(self, *agents: str) -> Self:
        """Offer these stored agents to the model as tools."""
        return self.set(delegates=agents)

    def handoffs(self, *agents: str) -> Self:
        """Let the model hand the conversation over to these stored agents."""
        return self.set(handoffs=agents)

    def limits(self, **limits: float) -> Self:
        """Add to the request's limits."""
        return self.set(limits=self._body.get("limits", {}) | limits)

    def goal(
        self, goal: str, *criteria: str | Sequence[str], success_criteria: Sequence[str] = ()
    ) -> Self:
        """Make the request a task, whose work is verified against the criteria."""
        request = self.set(goal=goal)
        given = tuple(_flatten([*criteria, success_criteria]))
        return request.set(success_criteria=given) if given else request

    def effort(self, name: str) -> Self:
        """Set a task's effort. With no goal and no stored agent, the input becomes the goal."""
        request = self.set(effort=name)
        request._input_is_goal = True
        return request

    def strategy(self, name: str) -> Self:
        return self.set(strategy=name)

    def webhook(self, url: str, *events: str) -> Self:
        """Send these events to a URL, or with none named, the execution's ending."""
        return self.set(webhook={"url": url} | ({"events": events} if events else {}))

    def delay(self, until: datetime | timedelta | float) -> Self:
        """Start at a time, which needs a time zone, or after so long. A number is seconds."""
        request = self._derive(["its start"])
        request._body = {n: v for n, v in self._body.items() if n not in ("start_at", "start_in")}
        if isinstance(until, datetime):
            return request.set(start_at=until.isoformat())
        return request.set(
            start_in=until.total_seconds() if isinstance(until, timedelta) else until
        )

    def serve(self, *functions: Function) -> Self:
        """Answer calls to the `client` actions of these names, while the run is followed."""
        served = (*self._served, *map(LocalAction, _flatten(functions)))
        request = self._derive(["the served functions"])
        request._served = served
        return request

    def _derive(self, fields: Iterable[str]) -> Self:
        """Return the request in which to change these fields."""
        if self._is_draft:
            return self
        request = copy(self)
        request._link = Link(request, self._link, fields)
        return request

    def _replace(self, field: str, value: Any) -> Self:
        request = self.set(**{field: value})
        request._link.replaces = not self._is_draft
        return request

    def _set_names(self, field: str, names: list[str]) -> Self:
        if self._is_draft:
            names = list(dict.fromkeys([*self._body.get(field, ()), *names]))
        return self._replace(field, names)

    def _prepare(self) -> Prepared:
        """Make the request ready to send, and warn of the calls that it has lost."""
        self._link.warn_of_lost_calls()
        body = dict(self._body)
        served = self._served
        definitions = {action.name: action.definition() for action in self._to_define}
        has_own_job = body.keys() & {"goal", "agent", "flow", "dag", "workflow"}
        if self._input_is_goal and not has_own_job and isinstance(body.get("input"), str):
            body["goal"] = body.pop("input")
        if self._checks is not None:
            if not body.get("output"):
                raise ValueError("validate checks the declared output, so give the request one.")
            validator = build_validator(self._shape, self._checks)
            rules = [*body["output"].get("validators", ()), {"action": validator.name}]
            body["output"] = body["output"] | {"validators": rules}
            definitions[validator.name] = validator.definition() | {"effect": "read"}
            served = (*served, validator)
        return Prepared(body, self._shape, served, definitions)

    def _set_output(self, shape: Any, options: dict[str, Any]) -> Self:
        if isinstance(shape, dict):
            adapter = None
            output = {"fields": shape}
        else:
            adapter = TypeAdapter(shape)
            output = {"schema": adapter.json_schema()}
        request = self.set(output=output | options)
        request._shape = adapter
        return request


def _flatten(given: Iterable[Any]) -> list[Any]:
    """Take the items out of any lists, since several values may be given either way."""
    return [item for each in given for item in (each if isinstance(each, list | tuple) else [each])]


def _describe_attachment(source: Attachable) -> dict[str, Any]:
    if isinstance(source, bytes):
        return {"data": base64.b64encode(source).decode()}
    if isinstance(source, str) and source.lower().startswith(("http://", "https://", "data:")):
        return {"url": source}
    path = Path(source)
    return _describe_attachment(path.read_bytes()) | {"name": path.name}
