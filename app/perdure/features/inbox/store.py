"""Searching the inbox. Items are written by `engine/store/inbox.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Text, and_, any_, cast, func, literal, not_, or_, select, text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from perdure.core import codec
from perdure.core.records import InboxItem
from perdure.core.redaction import redact
from perdure.db.database import Connection, Database
from perdure.engine.store.inbox import decode
from perdure.engine.store.tables import executions, inbox, late_results
from perdure.features.access.caller import Caller

Order = Literal["oldest", "newest", "resolved"]
Condition = ColumnElement[bool]

_BATCH = 200
# An item may hold NUL, which Postgres's JSON operators refuse. Its own `action` is the first key
# of that name, and a quote within a string is escaped, so no text can pass for it.
_ACTION = func.substring(inbox.c.item, '"action":(null|"[^"]*")')
_MAY_HAVE_MARKS = inbox.c.item.contains('"redact":["')
_REFUSED_BY_JSONB = r"\\u(0000|d[89a-f][0-9a-f]{2})"


@dataclass(frozen=True)
class InboxFilter:
    """What items to list. A field that is left out matches all."""

    status: str | None = None
    kind: str | None = None
    execution_id: str | None = None
    user: str | None = None
    agent: str | None = None
    ids: Sequence[str] = ()
    actions: Sequence[str] = ()
    outcome_unknown: bool | None = None
    text: str = ""


def redact_for(caller: Caller, item: InboxItem) -> InboxItem:
    """Redact an item, unless the caller may answer it.

    Whoever is to approve or to make a call must see all of it, until that is done. Whoever may
    answer a question sees its link.
    """
    may_answer = caller.has_scope("approve") or (item.kind == "call" and caller.has_scope("run"))
    if item.status != "pending":
        return redact(item)
    if may_answer:
        return item
    if "url" in item.redact and (caller.user or caller.has_scope("run")):
        return redact(item).model_copy(update={"url": item.url})
    return redact(item)


async def search(
    database: Database, caller: Caller, wanted: InboxFilter, order: Order, cursor: int, limit: int
) -> tuple[list[tuple[int, InboxItem]], int]:
    """List the items after the cursor, each with its own, and count all that match."""
    conditions = await build_conditions(database, caller, wanted)
    position: ColumnElement[int] = inbox.c.position
    if order == "resolved":
        position = func.coalesce(inbox.c.resolved_position, position)
        conditions.append(inbox.c.status != text("'pending'"))  # a parameter would hide the index
    page = (
        select(position.label("cursor"), inbox.c.item, late_results.c.result)
        .outerjoin(late_results, late_results.c.item_id == inbox.c.id)
        .where(*conditions)
        .order_by(position if order == "oldest" else position.desc())
        .limit(limit)
    )
    if cursor:
        page = page.where(position > cursor if order == "oldest" else position < cursor)
    rows = await database.query(page)
    found = [(row["cursor"], decode(row["item"], row["result"])) for row in rows]
    if not cursor and len(found) < limit:
        return found, len(found)
    [counted] = await database.query(select(func.count().label("total")).where(*conditions))
    return found, counted["total"]


async def build_conditions(
    database: Database, caller: Caller, wanted: InboxFilter
) -> list[Condition]:
    """Turn a filter into conditions on `inbox`, which match only what the caller may see."""
    equal = {
        "tenant": caller.tenant,
        "status": wanted.status,
        "kind": wanted.kind,
        "execution_id": wanted.execution_id,
        "user_id": caller.resolve_user(wanted.user),
        "for_user": caller.user is not None,
    }
    conditions = [inbox.c[name] == value for name, value in equal.items() if value]
    if wanted.ids:
        conditions.append(inbox.c.id.in_(wanted.ids))
    if wanted.actions:
        conditions.append(_ACTION.in_([codec.dumps(action) for action in wanted.actions]))
    if wanted.outcome_unknown is not None:
        is_unknown = and_(inbox.c.kind == "decision", _ACTION != "null")
        conditions.append(is_unknown if wanted.outcome_unknown else not_(is_unknown))
    if wanted.agent:
        conditions.append(_match_agent(caller.tenant, wanted.agent))
    if wanted.text:
        conditions.append(await _match_text(database, caller, wanted.text, conditions))
    return conditions


async def find_turn_position(connection: Connection, execution_id: str) -> int | None:
    """Return where an execution's turn stands in its session, unless the turn is gone."""
    sql = "SELECT position FROM turns WHERE execution_id = $1"
    position: int | None = await connection.fetchval(sql, execution_id)
    return position


def _match_agent(tenant: str, reference: str) -> Condition:
    name, _, revision = reference.partition("@")
    runs = select(executions.c.id).where(executions.c.tenant == tenant, executions.c.agent == name)
    if revision:
        runs = runs.where(cast(executions.c.agent_revision, Text) == revision)
    return inbox.c.execution_id.in_(runs)


async def _match_text(
    database: Database, caller: Caller, words: str, among: Sequence[Condition]
) -> Condition:
    """Match the items that show these words to the caller, or whose execution's input has them."""
    encoded = codec.dumps(words)[1:-1]
    fields = ["arguments", "prompt"] if caller.user else ["arguments", "prompt", "title"]
    in_item = _match_json(inbox.c.item, [(name,) for name in fields], encoded)
    marked = [*among, _MAY_HAVE_MARKS, in_item]
    shown = await _list_still_matching(database, caller, marked, fields, encoded)
    matches = [
        and_(not_(_MAY_HAVE_MARKS), in_item),
        inbox.c.id == any_(literal(shown, ARRAY(Text))),
    ]
    if caller.has_scope("read") and not caller.user:
        # As a set, so that a plan is read once however many items its execution has.
        candidates = select(inbox.c.execution_id).where(*among).correlate(None)
        paths = [("request", "input"), ("request", "goal")]
        runs = select(executions.c.id).where(
            executions.c.tenant == caller.tenant,
            executions.c.id.in_(candidates),
            _match_json(executions.c.plan, paths, encoded),
        )
        matches.append(inbox.c.execution_id.in_(runs))
    return or_(*matches)


def _match_json(
    column: ColumnElement[Any], paths: Sequence[tuple[str, ...]], encoded: str
) -> Condition:
    """Match stored JSON that has this text under one of the paths. Most rows are never parsed."""
    document = cast(func.regexp_replace(column, _REFUSED_BY_JSONB, r"\\ufffd", "gi"), JSONB)
    parts = [func.nullif(cast(document[path], Text), "null") for path in paths]
    return and_(
        column.icontains(encoded, autoescape=True),
        func.concat_ws("\n", *parts).icontains(encoded, autoescape=True),
    )


async def _list_still_matching(
    database: Database,
    caller: Caller,
    conditions: Sequence[Condition],
    fields: Sequence[str],
    encoded: str,
) -> list[str]:
    """List the ids of the items that still have the text once they are redacted for the caller."""
    ids = []
    query = select(inbox.c.position, inbox.c.item, late_results.c.result).where(*conditions)
    query = query.outerjoin(late_results, late_results.c.item_id == inbox.c.id)
    query = query.order_by(inbox.c.position).limit(_BATCH)
    after = 0
    while True:
        rows = await database.query(query.where(inbox.c.position > after))
        for row in rows:
            item = redact_for(caller, decode(row["item"], row["result"]))
            values = filter(None, (getattr(item, name) for name in fields))
            if any(encoded.lower() in codec.dumps(value).lower() for value in values):
                ids.append(item.id)
        if len(rows) < _BATCH:
            return ids
        after = rows[-1]["position"]
