"""The verdict. It reads only `Evidence`: no table, no process's log, and none of Perdure's code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from chaos.evidence import UNDOS, Evidence, Json, Order

UNGATED = {"action": ["charge"], "flow": ["charge"], "delegate": ["charge"], "workflow": [*UNDOS]}
GATED = {"approval": ["refund"], "flow": ["payout"], "workflow": ["payout"]}


def endings(seen: Evidence) -> Iterator[str]:
    """Every accepted execution ended."""
    stored = {execution["id"]: execution for execution in seen.stored}
    for order in seen.orders:
        execution = stored.get(order.id, {"status": "lost" if order.id else "never accepted"})
        code = (execution.get("error") or {}).get("code")
        expected = _expect_error(order)
        if (execution["status"], code) != ("failed" if expected else "completed", expected):
            yield f"#{order.number} is {execution['status']}: {execution.get('error')}"
    for id in stored.keys() - {order.id for order in seen.orders}:
        yield f"{id} exists, though no client was told of it"


def repeats(seen: Evidence) -> Iterator[str]:
    """No write ran twice."""
    for (action, number), count in Counter((w.action, w.number) for w in seen.writes).items():
        if count > 1:
            yield f"#{number}: {action} was received {count} times"


def omissions(seen: Evidence) -> Iterator[str]:
    """No write was lost."""
    received = {(write.action, write.number) for write in seen.writes}
    for order in seen.orders:
        if "failed" not in order.decisions.values():
            gated = GATED.get(order.kind, []) if order.will_approve else []
            for action in [*UNGATED.get(order.kind, []), *gated]:
                if (action, order.number) not in received:
                    yield f"#{order.number}: {action} was never received"


def undos(seen: Evidence) -> Iterator[str]:
    """A workflow's writes were undone, newest first, if and only if it failed."""
    received: dict[int, dict[str, float]] = defaultdict(dict)
    for write in seen.writes:
        received[write.number].setdefault(write.action, write.at)
    for order in seen.orders:
        if order.kind != "workflow":
            continue
        times = received[order.number]
        for action, undo in UNDOS.items():
            if "failed" in (order.decisions.get(action), order.decisions.get(undo)):
                continue  # the operator's word stands, even if the write arrived after it
            is_due = action in times and _expect_error(order) is not None
            if is_due != (undo in times):
                yield f"#{order.number}: {undo} was {'never' if is_due else 'wrongly'} received"
            elif is_due and times[undo] < times[action]:
                yield f"#{order.number}: {undo} was received before {action}"
            elif (
                is_due
                and "reverse" not in order.decisions
                and times[undo] < times.get("reverse", 0)
            ):
                yield f"#{order.number}: {undo} was received before the later charge was undone"


def approvals(seen: Evidence) -> Iterator[str]:
    """Nothing gated ran unapproved."""
    approved_at = {order.number: order.approved_at for order in seen.orders}
    for write in seen.writes:
        if any(write.action in actions for actions in GATED.values()):
            approval = approved_at.get(write.number)
            if approval is None or write.at < approval:
                yield f"#{write.number}: {write.action} was received before any approval"


def gaps(seen: Evidence) -> Iterator[str]:
    """Every client saw a gapless stream."""
    for order in seen.orders:
        if [event["id"] for event in order.events] != list(range(1, len(order.events) + 1)):
            yield f"#{order.number}: its events were not numbered 1, 2, 3"
        elif order.events != seen.logs.get(order.id or ""):
            yield f"#{order.number}: the events it was sent are not those that are stored"


def answers(seen: Evidence) -> Iterator[str]:
    """Every stream rebuilds the stored answer."""
    stored, given = _stored_answers(seen), {(q.number, q.answer) for q in seen.questions}
    for order in seen.orders:
        if (answer := stored.get(order.number)) is None:
            continue
        if _shown(order) != answer:
            yield f"#{order.number}: the client shows {_shown(order)!r}, and not {answer!r}"
        elif (order.number, answer) not in given:
            yield f"#{order.number}: no one reply of the model was {answer!r}"


def sessions(seen: Evidence) -> Iterator[str]:
    """Every turn of a session saw the earlier ones."""
    stored, earlier = _stored_answers(seen), {o.number: o.earlier for o in seen.orders}
    for question in seen.questions:
        if question.history != [stored.get(number) for number in earlier[question.number]]:
            yield f"#{question.number} was asked with the history {question.history}"


def errors(seen: Evidence) -> Iterator[str]:
    """No request was answered with 500."""
    yield from seen.errors


CHECKS: list[Callable[[Evidence], Iterator[str]]] = [
    endings,
    repeats,
    omissions,
    undos,
    approvals,
    gaps,
    answers,
    sessions,
    errors,
]


def violations(seen: Evidence) -> dict[str, list[str]]:
    """By the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(seen)))}


def _expect_error(order: Order) -> str | None:
    """Neither a flow nor a workflow goes on past a write that the operator declared failed."""
    failed = {action for action, outcome in order.decisions.items() if outcome == "failed"}
    if order.kind == "flow" and failed:
        return "step_failed"
    if order.kind == "workflow" and (failed or not order.will_approve):
        return "undo_failed" if failed & set(UNDOS.values()) else "workflow_failed"
    return None


def _stored_answers(seen: Evidence) -> dict[int, str]:
    stored: dict[str | None, Json] = {e["id"]: e for e in seen.stored if e["status"] == "completed"}
    return {
        order.number: stored[order.id]["data" if order.kind in ("flow", "workflow") else "text"]
        for order in seen.orders
        if order.id in stored
    }


def _shown(order: Order) -> str:
    """Each step's deltas since its last reset. What a delegate writes is not shown."""
    steps: dict[str, str] = defaultdict(str)
    for event in order.events:
        if event["type"] == "text.delta" and (event["answer"] or order.kind != "delegate"):
            steps[event["step"]] += event["delta"]
        elif event["type"] == "stream.reset":
            steps[event["step"]] = ""
    return "".join(steps.values())
