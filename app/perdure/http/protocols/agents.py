"""The agents that a caller may start, and what their executions come to."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound, PerdureError, Refusal
from perdure.core.models import InputModel
from perdure.core.records import Execution
from perdure.features.definitions.service import Definition
from perdure.http.routing import AuthedRequest
from perdure.http.views import hide_private

_PAGE = 500


class CamelCase(InputModel):
    """A request body whose fields are written in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class AgentTraits:
    """What can be known of an execution's answer before it is written."""

    is_live: bool = False
    """It is a model's text as that is written, and no declared output, flow, workflow or task."""
    has_calls: bool = True
    """What its model writes may turn out to be words before a call."""
    has_fields: bool = False


async def list_startable_agents(request: AuthedRequest) -> list[Definition]:
    """List the agents that the caller may start, each at the revision that it would run."""
    agents = request.services.agents
    caller = request.caller
    page = await agents.search(caller.tenant, "", _PAGE)
    found = page
    while len(page) == _PAGE:
        page = await agents.search(caller.tenant, page[-1].name, _PAGE)
        found = found + page
    if caller.bounds.limits_starts:
        found = [agent for agent in found if agent.name in (caller.bounds.agents or ())]
    if (label := caller.bounds.label) is None:
        return found
    labelled = []
    for agent in found:
        with suppress(Refusal):  # it lacks the label, or that revision is retired
            labelled.append(await agents.resolve_for_label(caller.tenant, agent.name, label))
    return labelled


@contextmanager
def require_agent_in_path() -> Iterator[None]:
    """Raise NotFound for an unknown agent, since the path names it and the body does not."""
    try:
        yield
    except Invalid as error:
        if error.code == "unknown_agent":
            raise NotFound(error.message) from None
        raise


def pin_agent(execution: Execution) -> str:
    """Return a reference to an execution's agent, at the revision that it runs."""
    revision = f"@{execution.agent_revision}" if execution.agent_revision else ""
    return f"{execution.agent}{revision}"


async def read_traits(request: AuthedRequest, execution: Execution) -> AgentTraits:
    """Read the traits of an execution's agent."""
    try:
        first, *others = await _list_answering(request, pin_agent(execution))
    except PerdureError:  # the execution is accepted by now, and holding text back is always safe
        return AgentTraits()
    is_one_agent = not any(map(first.get, ("flow", "dag", "goal", "workflow")))
    return AgentTraits(
        is_live=is_one_agent and not any(map(_has_fields, (first, *others))),
        has_calls=any(map(first.get, ("actions", "skills", "delegates", "handoffs"))),
        has_fields=_has_fields(first),
    )


async def _list_answering(request: AuthedRequest, reference: str) -> list[Json]:
    """List the definitions of an agent, and of all that its handoffs can lead to."""
    references = [reference]
    definitions = []
    for each in references:  # which grows meanwhile
        agent = await request.services.agents.get(request.caller.tenant, each)
        definitions.append(agent.definition)
        references += [r for r in agent.definition.get("handoffs") or () if r not in references]
    return definitions


def _has_fields(definition: Json) -> bool:
    output = definition.get("output") or {}
    return any(output.get(name) is not None for name in ("schema", "fields"))


def show(request: AuthedRequest, execution: Execution) -> Execution:
    """Return as much of the execution as the caller may be told."""
    return hide_private(execution) if request.caller.user else execution


def derive_call_id(event_or_item: Json) -> str:
    """Derive an action call's id from its step, which its record and its inbox items share."""
    return f"{event_or_item['execution_id']}:{event_or_item['step']}"


def list_awaited(event: Json) -> list[str]:
    """List the inbox items that an event says its execution waits for."""
    return [wait["inbox_id"] for wait in event.get("waiting_on", ()) if wait.get("inbox_id")]


def encode_frames(values: Iterable[Json]) -> bytes:
    return b"".join([b"data: %s\n\n" % codec.encode(value) for value in values])


def format_answer(execution: Execution) -> str:
    """Return the answer as text.

    Declared output goes as the JSON that was checked, not as the model wrote it.
    """
    if execution.data is None or (execution.data_is_private and execution.text):
        return execution.text or ""
    return codec.dumps(execution.data)


def explain_no_answer(execution: Execution) -> tuple[str, str]:
    """Return a code and a message for an execution that has not completed."""
    if execution.error:
        return execution.error.code, execution.error.message
    if execution.status == "cancelled":
        return "execution_cancelled", f"The execution {execution.id} was cancelled."
    if execution.status == "waiting":
        waits = (f"{w.kind} {w.inbox_id or w.signal or ''}".strip() for w in execution.waiting_on)
        return "execution_waiting", f"The execution {execution.id} waits for: {', '.join(waits)}."
    return "execution_running", f"The execution {execution.id} is still {execution.status}."
