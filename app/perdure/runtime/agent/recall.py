"""What a prompt draws from outside its request. Each is journaled, so that a replay sees the same.

memory              the facts that were recalled
PREFIX/retrieval    the passages that an agent's `retrieve` found
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Literal, Self

from pydantic import Field, model_validator

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.events import ContextRetrieved, MemoryRecalled
from perdure.core.expressions.evaluation import ExpressionFailed
from perdure.core.messages import Message
from perdure.core.models import StrictModel, read_as
from perdure.core.records import Error
from perdure.runtime.actions.identity import PUBLIC_NAMES, Identity, reads_identity
from perdure.runtime.agent import history
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.durable.run import Run
from perdure.runtime.workspace.queries import (
    FOR_DISPLAY,
    MAX_QUERY_CHARS,
    CharBudget,
    Filters,
    Passage,
    PromptRetrieve,
    Retrieve,
    Retrieved,
)
from perdure.runtime.workspace.workspace import Workspace

MEMORY = "memory"
"""The collection that holds facts."""
MAX_RECALLED = 16
EARLIER_QUESTIONS = 2
"""How many of the conversation's questions a follow-up is searched together with."""
_PLACE = {"id", "path", "line", "page", "sheet", "slide"}
_QUOTED = {"text", "headings", "table_header"}
"""A passage's fields that hold the document's own words, which guards must see."""


class Memory(StrictModel):
    """How facts are recalled for a prompt, and where new ones are kept."""

    scope: Literal["session", "user", "shared"] = Field(
        "session", description="Where new facts go: to the session, the user or the workspace."
    )
    model: str | None = Field(None, description="Extracts the facts. By default, the request's.")
    budget: CharBudget = CharBudget(chars=4000)
    recent: int = Field(
        4, ge=0, le=MAX_RECALLED, description="So many of the newest come even if nothing matches."
    )
    instruct: str | None = Field(
        None, max_length=4000, description="Tells the model what is worth remembering."
    )
    extractor: str | None = Field(None, description="A plugin's function, in place of the model.")

    @model_validator(mode="after")
    def _check_one_extractor(self) -> Self:
        if self.extractor is not None and (self.model or self.instruct):
            raise ValueError("an extractor takes the model's place, so give no model or instruct")
        return self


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


def bind_filters(options: PromptRetrieve, identity: Identity) -> PromptRetrieve:
    """Fill in the filters' expressions over `user` and `context`. Raises Invalid."""

    def fill(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: fill(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        if not (isinstance(value, str) and reads_identity(value, PUBLIC_NAMES)):
            return value
        # An empty part would turn one team's folder into the folder of all teams.
        return codec.as_text(identity.fill(value, may_be_empty=False))

    written = options.written()
    try:
        filled = {name: fill(written[name]) for name in written.keys() & {"filters", "tags"}}
        return read_as(PromptRetrieve, written | filled)
    except (ExpressionFailed, Invalid) as error:
        raise Invalid(f"retrieve: {error.message}") from None


async def retrieve_passages(context: ExecutionContext, name: str, spec: AgentSpec) -> list[Json]:
    """Return passages for the prompt, each with its source.

    A follow-up is searched twice: alone, in case it changes the subject, and with what came before.
    """
    options = spec.retrieve
    if not options:
        return []
    subject = options.query or history.extract_subject(spec)[:MAX_QUERY_CHARS]
    if not subject:
        return []
    queries = [subject]
    if not options.query and (earlier := _list_earlier_questions(context, spec, subject)):
        queries.insert(0, "\n".join([subject, *earlier])[:MAX_QUERY_CHARS])
    requests = [Retrieve(**vars(options) | {"query": query}) for query in queries]

    async def read() -> Json:
        found = [await retry_on_outage(partial(context.workspace.retrieve, r)) for r in requests]
        items = _merge(found, options.limit, options.budget.chars)
        event = ContextRetrieved(
            step=name,
            items=[item.model_dump(exclude=_QUOTED | FOR_DISPLAY) for item in items],
            omitted=len(found[0].omitted),
            notes=[Error(**vars(note)) for note in found[0].notes],
        )
        context.run.journal.emit(event)
        quoted = [item.model_dump(include=_QUOTED) for item in items]
        if context.guards:
            quoted = await context.guards.apply("results", name, quoted)
        return [
            item.model_dump(include=_PLACE) | texts
            for item, texts in zip(items, quoted, strict=True)
        ]

    return list(await context.run.step(name, read))


def _list_earlier_questions(context: ExecutionContext, spec: AgentSpec, subject: str) -> list[str]:
    """List how the latest questions before this one end, newest first."""
    asked = [codec.as_text(past.content) for past in spec.history if past.role == "user"]
    asked += [message.text for message in context.prompt.history if message.role == "user"]
    earlier = [text[-500:] for text in reversed(asked) if text != subject]
    return earlier[:EARLIER_QUESTIONS]


def _merge(searches: Sequence[Retrieved], limit: int, chars: int) -> list[Passage]:
    """Take the searches' passages in turn, each once, within the limits of one search."""
    if len(searches) == 1:
        return searches[0].items
    merged: dict[object, Passage] = {}
    for item in filter(None, chain(*zip_longest(*(search.items for search in searches)))):
        place = item.id, item.path, item.line
        if place not in merged and len(merged) < limit and len(item.text) <= chars:
            merged[place] = item
            chars -= len(item.text)
    return list(merged.values())
