"""A tenant's sessions and workspaces, in memory."""

import re
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, NoReturn

from perdure.core.messages import Message
from perdure.core.records import ActionRecord, Execution
from perdure.core.redaction import redact
from perdure.core.users import make_session_key
from perdure.engine.store.turns import OWN_CALLS
from perdure.runtime.agent import history
from perdure.runtime.context import SessionHistory
from perdure.runtime.request import ExecutionSpec
from perdure.testing.errors import refuse_unsupported
from perdure.testing.workspace import MemoryWorkspace


class _Turn(NamedTuple):
    execution: Execution
    messages: list[Message]


class MemorySessions:
    """The runtime's SessionAccess, for the executions of no user."""

    def __init__(self) -> None:
        self._user: str | None = None
        self.workspaces: defaultdict[str, MemoryWorkspace] = defaultdict(MemoryWorkspace)
        self._turns: defaultdict[str, list[_Turn]] = defaultdict(list)

    def select_user(self, user: str | None) -> "MemorySessions":
        """Return the same store, as that user's executions see it."""
        view = copy(self)
        view._user = user
        return view

    def add_turn(
        self, request: ExecutionSpec, ended: Execution, calls: Sequence[ActionRecord]
    ) -> None:
        assert request.session
        own = [redact(call) for call in calls if re.match(OWN_CALLS, call.step)]
        answer = history.format_answer(ended.status, ended)
        question = history.format_question(request, for_user=bool(ended.user))
        messages = history.build_turn(question, own, answer)
        self._turns[make_session_key(ended.user, request.session)].append(
            _Turn(ended, list(messages))
        )

    def open_workspace(self, name: str) -> MemoryWorkspace:
        return self.workspaces[name]

    async def find_answering_agent(self, session: str, agent: str | None) -> str | None:
        newest = (turn.execution for turn in reversed(self._get_turns(session)))
        answers = (each for each in newest if each.agent == agent and each.status == "completed")
        return next((each.answered_by for each in answers), None)

    async def turns(self, session: str, chars: int, *, since_summary: bool) -> SessionHistory:
        return SessionHistory(
            {turn.execution.id: turn.messages for turn in self._get_turns(session)}
        )

    def open_memory(self, session: str, turn: str | None = None) -> NoReturn:
        refuse_unsupported("an agent's memory")

    def open_user_memory(self) -> NoReturn:
        refuse_unsupported("an agent's memory")

    async def save_summary(
        self, past: SessionHistory, turns: int, summary: str, transaction: object
    ) -> None:
        refuse_unsupported("the summary of a long session")

    def _get_turns(self, session: str) -> list[_Turn]:
        return self._turns[make_session_key(self._user, session)]
