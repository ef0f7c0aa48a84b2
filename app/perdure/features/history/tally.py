"""What an execution adds to the usage totals, from the events that have not been counted yet."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from perdure.core import codec
from perdure.core.records import ENDED, Usage
from perdure.features.history.store import IndexSourceRow, ModelCountsRow
from perdure.features.history.usage_store import UsageRow


class Tally(BaseModel):
    """How much of an execution the totals hold. A stored format."""

    is_counted: bool = False
    unfinished: dict[str, int] = Field(default_factory=dict)
    """For each model that it has asked: the requests that have begun and not finished."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0


def count_usage(
    row: IndexSourceRow, news: Sequence[ModelCountsRow]
) -> tuple[Tally, list[UsageRow]]:
    """Return the execution's tally after these events, and the rows to add to the totals."""
    tally = Tally.model_validate_json(row["tally"] or "{}")
    first = UsageRow(
        tenant=row["tenant"],
        start=row["quarter"],
        agent=row["agent"] or row["flow"] or row["workflow"] or "",
        model=news[0]["alias"] if news else "",
        route=row["route"],
        user_id=row["user_id"] or "",
    )
    added = []
    # A task is counted once its strategy is known.
    if not tally.is_counted and (row["route"] != "auto" or row["status"] in ENDED):
        tally.is_counted = True
        added.append(first._replace(executions=1))
    for counts in news:
        alias = counts["alias"]
        added.append(
            first._replace(
                start=counts["quarter"],
                model=alias,
                model_executions=int(alias not in tally.unfinished),
                model_requests=counts["started"],
                input_tokens=counts["input_tokens"],
                output_tokens=counts["output_tokens"],
                cost_usd=counts["cost_usd"],
            )
        )
        begun = tally.unfinished.get(alias, 0) + counts["started"]
        tally.unfinished[alias] = begun - counts["finished"]
        tally.input_tokens += counts["input_tokens"]
        tally.output_tokens += counts["output_tokens"]
        tally.cost_usd += counts["cost_usd"] or 0
    cut_off = [alias for alias, count in tally.unfinished.items() if count > 0]
    if cut_off and row["status"] in ENDED:
        last = added[-1] if news else first
        added.append(_charge_rest(last._replace(model=cut_off[0]), row, tally))
        tally.unfinished = dict.fromkeys(tally.unfinished, 0)
    return tally, added


def _charge_rest(like: UsageRow, row: IndexSourceRow, tally: Tally) -> UsageRow:
    """Return what an ending charged for the requests that it cut off, of which no event tells."""
    usage = Usage(**codec.loads(row["usage"]))
    return like._replace(
        executions=0,
        model_executions=0,
        model_requests=0,
        input_tokens=max(usage.input_tokens - tally.input_tokens, 0),
        output_tokens=max(usage.output_tokens - tally.output_tokens, 0),
        cost_usd=usage.cost_usd and max(usage.cost_usd - tally.cost_usd, 0),
    )
