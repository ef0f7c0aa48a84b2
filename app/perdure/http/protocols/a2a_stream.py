"""An execution's events as the updates of an A2A task."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Execution, Wait
from perdure.features.a2a.service import A2aService
from perdure.features.a2a.tasks import ANSWER, INPUT_REQUIRED, WORKING, TaskView
from perdure.http.protocols.answer_text import AnswerText, Break

_TEXT_EVENTS = ("text.delta", "stream.reset", "action.finished")
_GOING_ON = ("execution.started", "execution.resumed")


@dataclass
class UpdateWriter:
    """Follows one task for one reader, from the state that the reader was sent first."""

    a2a: A2aService
    tenant: str
    base_url: str
    first: TaskView
    text: AnswerText
    ends_at_question: bool
    _is_appending = False
    _has_text = False

    async def follow(self, batches: AsyncIterator[list[LoggedEvent]]) -> AsyncGenerator[Json]:
        """Yield the updates. `batches` begin at the first event, for the answer's earlier text."""
        seen = self.first.execution.last_event_id
        state = self.first.state
        async for batch in batches:
            for event in batch:
                if event.type in _TEXT_EVENTS:
                    pieces = list(self.text.read(codec.loads(event.data)))
                    for update in self._write(
                        [*pieces, *self.text.flush()] if event.id > seen else []
                    ):
                        yield update
                elif event.id <= seen:
                    continue
                elif event.type in LAST_EVENTS:
                    for update in await self._finish(codec.loads(event.data)["execution"]):
                        yield update
                elif event.type == "execution.waiting":
                    view = await self._view_waiting(codec.loads(event.data)["waiting_on"])
                    state = view.state
                    yield self._update_status(view.as_status())
                    if state == INPUT_REQUIRED and self.ends_at_question:
                        return
                elif event.type in _GOING_ON and state != WORKING:
                    state = WORKING
                    yield self._update_status({"state": WORKING})

    async def _view_waiting(self, waits: list[Json]) -> TaskView:
        changes = {"status": "waiting", "waiting_on": [Wait(**wait) for wait in waits]}
        execution = self.first.execution.model_copy(update=changes)
        return await self.a2a.view(execution, is_public=self.first.is_public)

    async def _finish(self, ended: Json) -> list[Json]:
        view = TaskView(Execution.model_validate(ended), self.first.is_public)
        updates: list[Json] = []
        for artifact in await self.a2a.list_artifacts(self.tenant, view, self.base_url):
            [part] = artifact["parts"]
            if "text" in part:
                rest = list(self.text.finish(part["text"]))
                updates += self._write(rest or [""])
                updates[-1]["artifactUpdate"]["lastChunk"] = True
            else:
                updates.append(self._update_artifact(artifact, lastChunk=True))
        if self._has_text and not view.list_answer_parts():
            updates += self._write([Break.WITHDRAWN, ""])
            updates[-1]["artifactUpdate"]["lastChunk"] = True
        return [*updates, self._update_status(view.as_status())]

    def _write(self, pieces: list[str | Break]) -> Iterator[Json]:
        """Add to the answer. After a break, the next piece replaces what was sent."""
        for piece in pieces:
            if isinstance(piece, str):
                artifact = {"artifactId": ANSWER, "name": ANSWER, "parts": [{"text": piece}]}
                self._has_text = True
                yield self._update_artifact(artifact, append=self._is_appending)
            self._is_appending = isinstance(piece, str)

    def _update_artifact(self, artifact: Json, **flags: bool) -> Json:
        return {"artifactUpdate": self.first.ids | {"artifact": artifact} | flags}

    def _update_status(self, status: Json) -> Json:
        return {"statusUpdate": self.first.ids | {"status": status}}
