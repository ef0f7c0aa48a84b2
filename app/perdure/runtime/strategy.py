"""What `strategy: auto` picks, where the request alone decides. It asks no model."""

from perdure.runtime.core.events import StrategyChosen
from perdure.runtime.request import Work


def plain_choice(work: Work) -> StrategyChosen | None:
    """None if there is nothing to pick, or if a planner will: for a goal, or for `plan: auto`."""
    if work.strategy != "auto" or work.goal or work.flow or (work.dag and work.dag.plan == "auto"):
        return None
    if work.dag:
        return StrategyChosen(strategy="dag", reason="The request has a DAG.")
    means = [name for name in ("actions", "skills") if getattr(work, name, None)]
    reason = f"There is no goal, so one agent answers, with {' and '.join(means) or 'no actions'}."
    return StrategyChosen(strategy="direct", reason=reason)
