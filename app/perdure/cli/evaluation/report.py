"""What the runs came to, for each agent, model and strategy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from perdure.core.codec import Json
from perdure.core.records import Usage


@dataclass(frozen=True)
class Result:
    """The outcome of one run of one case."""

    case: str
    execution_id: str
    model: str
    strategy: str
    usage: Usage
    seconds: float
    failure: str | None
    agent: str | None = None
    """If agents are compared."""
    is_falsely_accepted: bool = False
    """It claimed to be done, and the case says otherwise."""

    def describe(self) -> str:
        about = ", ".join(filter(None, [self.case, self.agent, self.model, self.strategy]))
        return f"{about}: failed: {self.failure}" if self.failure else f"{about}: passed"


def summarise(results: Sequence[Result]) -> list[dict[str, Json]]:
    groups: dict[tuple[str | None, str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.agent, result.model, result.strategy), []).append(result)
    return [
        {
            "agent": agent,
            "model": model,
            "strategy": strategy,
            "runs": len(runs),
            "pass_rate": mean(run.failure is None for run in runs),
            "falsely_accepted": sum(run.is_falsely_accepted for run in runs),
            "requests": mean(run.usage.model_requests for run in runs),
            "tokens": mean(run.usage.tokens for run in runs),
            "cost_usd": _compute_mean_cost(runs),
            "seconds": mean(run.seconds for run in runs),
        }
        for (agent, model, strategy), runs in groups.items()
    ]


def list_regressions(results: Sequence[Result], agents: Sequence[str]) -> list[str]:
    """Describe each case that a later agent passes less often than the first."""
    passes = Counter((each.case, each.agent) for each in results if each.failure is None)
    runs = Counter((each.case, each.agent) for each in results)

    def count(case: str, agent: str) -> str:
        return f"{agent} passed {passes[case, agent]} of {runs[case, agent]}"

    return [
        f"{case}: {count(case, agent)}, and {count(case, agents[0])}."
        for case, agent in runs
        if agent
        and passes[case, agent] / runs[case, agent]
        < passes[case, agents[0]] / runs[case, agents[0]]
    ]


def as_table(summaries: Sequence[dict[str, Json]]) -> str:
    rows = [["model", "strategy", "runs", "passed", "requests", "tokens", "cost", "seconds"]]
    rows[0].append("falsely accepted")
    for each in summaries:
        cost = "-" if each["cost_usd"] is None else f"${each['cost_usd']:.4f}"
        counts = [str(each["runs"]), f"{each['pass_rate']:.0%}", f"{each['requests']:.1f}"]
        costs = [f"{each['tokens']:,.0f}", cost, f"{each['seconds']:.1f}"]
        rows.append(
            [each["model"], each["strategy"], *counts, *costs, str(each["falsely_accepted"])]
        )
    if summaries[0]["agent"]:
        agents = ["agent", *(each["agent"] for each in summaries)]
        rows = [[agent, *row] for agent, row in zip(agents, rows, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "Requests, tokens, cost and seconds are means for one run."])


def _compute_mean_cost(runs: Sequence[Result]) -> float | None:
    costs = [run.usage.cost_usd for run in runs]
    return None if all(cost is None for cost in costs) else mean(cost or 0 for cost in costs)
