"""A frontend's thread as a session.

The session holds what the page cannot, such as the results that its user may not see. The page
still sends its own messages, which tell where it has edited or regenerated one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perdure.core.codec import Json
from perdure.core.ids import derived_id
from perdure.features.access.caller import Caller
from perdure.features.conversations.service import ThreadTurn, TurnRequest
from perdure.http.protocols.conversation import (
    Conversation,
    ConversationMessage,
    Toolbox,
    build_turn,
)
from perdure.http.routing import AuthedRequest
from perdure.runtime.agent.caller_tools import parse_call_id

_SESSION_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@+=-]{0,199}")
_RULES = ("system", "developer")


@dataclass(frozen=True)
class Thread:
    """What a frontend sends to get its next reply."""

    id: str
    messages: Sequence[ConversationMessage]
    tools: Sequence[dict[str, Json]] = ()
    info: Sequence[Json] = ()
    is_edit: bool = False
    """If so, the last user message takes the place of an earlier one with the same id."""


def name_session(caller: Caller, thread_id: str) -> str | None:
    """Return the thread's session: its id, if the caller may use that name."""
    if _SESSION_NAME.fullmatch(thread_id) and caller.bounds.allows("sessions", thread_id):
        return thread_id
    prefixes = caller.bounds.get_prefixes("sessions")
    return prefixes[0] + derived_id("thread", ascii(thread_id)) if prefixes else None


async def build_thread_turn(
    request: AuthedRequest, agent: str, thread: Thread, metadata: dict[str, Json]
) -> TurnRequest:
    """Build the request for the thread's next turn, with only what its session lacks."""
    caller = request.caller
    conversation = Conversation.from_messages(thread.messages)
    metadata = metadata | {"message": _mark(conversation.question)}
    info = [*thread.info, *_list_unseen_results(conversation)]
    replaces = None
    if session := name_session(caller, thread.id):
        turns = await request.services.conversations.list_thread(caller, session)
        replaces = _find_replaced(conversation, turns, thread.is_edit)
        conversation = _drop_stored(conversation, turns, replaces)
    turn = await build_turn(
        request,
        agent,
        conversation,
        Toolbox(thread.tools),
        session=session,
        replaces=replaces,
        metadata=metadata,
        # Marked, so that a user cannot pass it off as the agent's own.
        info={"sent_by_the_users_browser": info} if info and caller.user else info,
    )
    return replace(turn, is_from_page=True)


def _mark(message: ConversationMessage) -> str:
    """Return what a turn keeps of its message: hashes of its id and of its text."""
    return derived_id("m", ascii(message.id)) + derived_id("", ascii(message.text))[:9]


def _list_marks(turns: Sequence[ThreadTurn]) -> list[str]:
    """List the turns' marks. One that came by another route has an empty one."""
    return [str(turn.metadata.get("message", "")) for turn in turns]


def _find_replaced(
    conversation: Conversation, turns: Sequence[ThreadTurn], is_edit: bool
) -> str | None:
    """Return the first turn that the page no longer shows, or shows as its question."""
    marks = _list_marks(turns)
    own = _mark(conversation.question)
    shown = {_mark(message) for message in conversation.earlier if message.role == "user"}
    last_shown = max((at for at, mark in enumerate(marks) if mark in shown), default=None)
    if last_shown is not None:
        later = range(last_shown + 1, len(marks))
        return next((turns[at].execution_id for at in later if marks[at]), None)
    for turn, mark in zip(reversed(turns), reversed(marks), strict=True):
        if mark == own or (is_edit and mark.rpartition("_")[0] == own.rpartition("_")[0]):
            return turn.execution_id
    return None


def _drop_stored(
    conversation: Conversation, turns: Sequence[ThreadTurn], replaces: str | None
) -> Conversation:
    """Leave out the messages that the session has.

    Those from before its first turn stay, and a user's that no turn has answered join the question.
    """
    if not turns or turns[0].execution_id == replaces:
        return conversation
    marks = set(_list_marks(turns))
    earlier = conversation.earlier
    stored = [at for at, m in enumerate(earlier) if m.role == "user" and _mark(m) in marks]
    first = stored[0] if stored else 0
    kept = [*earlier[:first], *(message for message in earlier[first:] if message.role in _RULES)]
    asked = [conversation.question]
    for message in reversed(earlier):
        if message.role != "user" or _mark(message) in marks:
            break
        asked.append(message)
    question = replace(
        conversation.question,
        text="\n\n".join(message.text for message in reversed(asked)),
        attachments=[each for message in reversed(asked) for each in message.attachments],
    )
    return replace(conversation, earlier=kept, question=question)


def _list_unseen_results(conversation: Conversation) -> list[Json]:
    """List the results of the page's tools that its user's message followed, and no run did."""
    earlier = conversation.earlier
    names = {call.id: call.name for message in earlier for call in message.calls}
    unseen: list[Json] = []
    for message in reversed(earlier):
        if message.role != "tool":
            break
        if message.call_id in names and parse_call_id(message.call_id):
            about = f"The result of the last call to {names[message.call_id]}"
            unseen.append({"description": about, "value": message.text})
    return unseen[::-1]
