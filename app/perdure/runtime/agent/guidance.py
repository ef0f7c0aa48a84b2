"""Guidance for a running agent.

turn/N/guidance     what it was told before that turn, if anything
"""

from perdure.core.events import GuidanceApplied
from perdure.core.messages import Message
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.context import ExecutionContext

GUIDANCE_TOPIC = "guidance"


class GuidanceHook(AgentHook):
    """Gives the agent the guidance that has come, and a further turn if it was about to end."""

    def __init__(self, context: ExecutionContext) -> None:
        self._run = context.run
        self._journal = context.run.journal

    async def before_turn(self, step: str) -> list[Message]:
        name = f"{step}/guidance"
        entry = self._journal.get(name)
        if entry is None and self._has_news_for(step):
            entry = {"texts": []}
            while message := self._run.take(GUIDANCE_TOPIC):
                text = message.body["text"]
                entry["texts"].append(text)
                self._journal.emit(
                    GuidanceApplied(step=step, text=text, author=message.body["author"])
                )
            self._journal.record(name, entry)
        texts = entry["texts"] if entry else []
        return [Message(role="user", text=f"[GUIDANCE]\n{text}") for text in texts]

    def wants_turn(self, step: str) -> bool:
        return self._journal.get(f"{step}/guidance") is not None or self._has_news_for(step)

    def _has_news_for(self, step: str) -> bool:
        """Tell whether guidance waits, and the turn is not one that is only being replayed."""
        return (
            self._run.peek(GUIDANCE_TOPIC) is not None
            and self._journal.get(f"{step}/reply/1") is None
        )
