"""The fluent chain. Each link gives a new request, so a partial one can be kept and shared."""

import base64
import os
from collections.abc import Mapping
from copy import copy
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from perdure.client.connection import drop_none
from perdure.client.declaring import convert_fields
from perdure.client.functions import Function, LocalAction

OnBusy = Literal["enqueue", "reject", "interrupt", "rollback", "alongside"]
Attachable = bytes | str | os.PathLike[str]


class Chain:
    """The methods that build a request. Each returns a new one."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        self.body = dict(body)
        self._shape: TypeAdapter[Any] | None = None
        self._served: tuple[LocalAction, ...] = ()

    def set(self, /, **fields: Any) -> Self:
        """Set any fields of the request."""
        request = copy(self)
        request.body = self.body | convert_fields(fields)
        return request

    def input(self, value: Any) -> Self:
        return self.set(input=value)

    def info(self, value: Any) -> Self:
        """Add to earlier `info`: mappings merge, and anything else makes a list."""
        earlier = self.body.get("info")
        if isinstance(earlier, Mapping) and isinstance(value, Mapping):
            return self.set(info={**earlier, **value})
        if earlier is None:
            return self.set(info=value)
        return self.set(info=[*earlier, value] if isinstance(earlier, list) else [earlier, value])

    def instruct(self, value: Any) -> Self:
        return self.set(instruct=value)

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
        return self.set(attachments=[*self.body.get("attachments", ()), attachment])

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
        return self.set(context=self.body.get("context", {}) | values)

    def secrets(self, /, **secrets: str) -> Self:
        """Add to the request's secrets, which are stored encrypted and never shown."""
        return self.set(secrets=self.body.get("secrets", {}) | secrets)

    def workspace(self, name: str) -> Self:
        return self.set(workspace=name)

    def actions(self, *actions: str | Function) -> Self:
        """Set the actions. A function stands for the `client` action of its name, and serves it."""
        return self.set(actions=actions).serve(*filter(callable, actions))

    def skills(self, *names: str) -> Self:
        return self.set(skills=names)

    def delegates(self, *agents: str) -> Self:
        """Offer these stored agents to the model as tools."""
        return self.set(delegates=agents)

    def handoffs(self, *agents: str) -> Self:
        """Let the model hand the conversation over to these stored agents."""
        return self.set(handoffs=agents)

    def limits(self, **limits: float) -> Self:
        """Add to the request's limits."""
        return self.set(limits=self.body.get("limits", {}) | limits)

    def goal(self, goal: str, *success_criteria: str) -> Self:
        """Make the request a task, whose work is verified against the criteria."""
        request = self.set(goal=goal)
        return request.set(success_criteria=success_criteria) if success_criteria else request

    def webhook(self, url: str, *events: str) -> Self:
        """Send these events to a URL, or with none named, the execution's ending."""
        return self.set(webhook={"url": url} | ({"events": events} if events else {}))

    def delay(self, until: datetime | timedelta | float) -> Self:
        """Start at a time, which needs a time zone, or after so long. A number is seconds."""
        request = copy(self)
        request.body = {n: v for n, v in self.body.items() if n not in ("start_at", "start_in")}
        if isinstance(until, datetime):
            return request.set(start_at=until.isoformat())
        return request.set(
            start_in=until.total_seconds() if isinstance(until, timedelta) else until
        )

    def serve(self, *functions: Function) -> Self:
        """Answer calls to the `client` actions of these names, while the run is followed."""
        request = copy(self)
        request._served = (*self._served, *map(LocalAction, functions))
        return request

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


def _describe_attachment(source: Attachable) -> dict[str, Any]:
    if isinstance(source, bytes):
        return {"data": base64.b64encode(source).decode()}
    if isinstance(source, str) and source.lower().startswith(("http://", "https://", "data:")):
        return {"url": source}
    path = Path(source)
    return _describe_attachment(path.read_bytes()) | {"name": path.name}
