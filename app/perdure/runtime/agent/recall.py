"""What a prompt draws from outside its request. Each is journaled, so that a replay sees the same.

memory              the facts that were recalled
PREFIX/retrieval    the passages that an agent's `retrieve` found
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.events import ContextRetrieved, MemoryRecalled
from perdure.core.messages import Message
from perdure.core.models import StrictModel
from perdure.core.records import Error
from perdure.runtime.agent import history
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import PromptContext
from perdure.runtime.durable.run import Run
from perdure.runtime.workspace.queries import MAX_QUERY_CHARS, CharBudget, Filters, Retrieve
from perdure.runtime.workspace.workspace import Workspace

MEMORY = "memory"
"""The collection that holds facts."""
MAX_RECALLED = 16


class Memory(StrictModel):
    """How facts are recalled for a prompt, and where new ones are kept."""

    scope: Literal["session", "shared"] = Field(
        "session", description="Where new facts go: to the session, or to the workspace."
    )
    model: str | None = Field(None, description="Extracts the facts. By default, the request's.")
    budget: CharBudget = CharBudget(chars=4000)
    recent: int = Field(
        4, ge=0, le=MAX_RECALLED, description="So many of the newest come even if nothing matches."
    )


async def inherit_prompt(run: Run) -> PromptContext:
    """Return what a fork's original was shown, since the fork has no session of its own."""
    names = ["session", "session/summarized", "memory"]
    await run.journal.load(names)
    turns, summarized, facts = ((run.journal.get(name) or {}).get("value") or [] for name in names)
    return PromptContext(
        [Message.model_validate(message) for message in summarized or turns], facts
    )


async def recall_memories(
    run: Run, stores: Sequence[Workspace], question: str, memory: Memory
) -> list[str]:
    """Return the facts from these stores that bear on the question, within the budget."""

    async def read() -> Json:
        facts: list[str] = []
        for store in stores:
            room = memory.budget.chars - sum(map(len, facts))
            facts += (await find_facts(store, question, room, memory.recent)).values()
        run.journal.emit(MemoryRecalled(facts=facts))
        return facts

    return list(await run.step("memory", read))


async def find_facts(store: Workspace, query: str, chars: int, recent: int) -> dict[str, str]:
    """Return facts by id: those that match, and then the newest."""
    request = Retrieve(
        query=query[:MAX_QUERY_CHARS], filters=Filters(collection=MEMORY), limit=MAX_RECALLED
    )
    matching = await retry_on_outage(lambda: store.retrieve(request))
    newest = await retry_on_outage(lambda: store.newest_records(MEMORY, recent))
    candidates = [(item.id or "", item.text) for item in matching.items]
    candidates += [
        (record.id, record.content) for record in newest if isinstance(record.content, str)
    ]
    facts: dict[str, str] = {}
    for id, text in candidates:
        if id not in facts and len(text) <= chars:
            facts[id] = text
            chars -= len(text)
    return facts


async def retrieve_passages(
    run: Run, name: str, spec: AgentSpec, workspace: Workspace
) -> list[Json]:
    """Return passages for the prompt, each with its source."""
    options = spec.retrieve
    if not options:
        return []
    query = options.query or history.extract_subject(spec)[:MAX_QUERY_CHARS]
    if not query:
        return []
    request = Retrieve(**vars(options) | {"query": query})

    async def read() -> Json:
        found = await retry_on_outage(lambda: workspace.retrieve(request))
        event = ContextRetrieved(
            step=name,
            items=[item.model_dump(exclude={"text"}) for item in found.items],
            omitted=len(found.omitted),
            notes=[Error(**vars(note)) for note in found.notes],
        )
        run.journal.emit(event)
        return [item.model_dump(include={"id", "path", "line", "text"}) for item in found.items]

    return list(await run.step(name, read))
