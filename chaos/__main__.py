"""Runs one trial, and prints its figures and its verdict."""

import logging
import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import typer
import uvloop

from chaos import checker, faults, trial
from chaos.fleet import running_fleet

TAKEOVER_MARGIN, SECONDS_TO_MEND = 2, 30


def main(
    seed: int = 1,
    executions: Annotated[int, typer.Option(min=1)] = 2000,
    rounds: Annotated[int, typer.Option(min=1, help="Each has every fault once.")] = 4,
    per_second: Annotated[float, typer.Option(min=1, help="New executions.")] = 25,
    lease: Annotated[float, typer.Option(min=1, help="PERDURE_LEASE_SECONDS.")] = 3,
    fence: Annotated[bool, typer.Option(help="Without it, the checker should fail.")] = True,
) -> None:
    """Break a cluster under load, and check from outside that it kept its promises."""
    logging.getLogger("perdure").setLevel(logging.CRITICAL)  # Postgres dying is no news here
    schedule = faults.ALL * rounds
    if executions < len(schedule):
        raise typer.BadParameter(f"{len(schedule)} faults need as many executions.")
    seconds = executions / per_second + len(schedule) * (lease + SECONDS_TO_MEND)
    print(f"Seed {seed}, lease {lease:g} s, for at most {seconds:.0f} s")
    with running_fleet(lease, None if fence else trial.UNFENCED) as fleet:
        plan = trial.Trial(seed, executions, schedule, per_second, seconds)
        result = uvloop.run(trial.run(plan, fleet))
        complaints = fleet.complaints()
    _print_figures(result)
    found = checker.violations(result.evidence)
    verdicts = {check.__doc__: found.get(check.__name__, []) for check in checker.CHECKS}
    slow = [f"{s:.2f} s" for s in result.takeovers if s > lease + TAKEOVER_MARGIN]
    verdicts[f"Every takeover came within the lease and {TAKEOVER_MARGIN} s."] = slow
    verdicts["Every fault struck."] = list(Counter(schedule) - Counter(result.faults))
    verdicts["No process logged an error or died by itself."] = complaints
    for promise, breaches in verdicts.items():
        print(f"FAIL  {promise} ({len(breaches)})" if breaches else f"ok    {promise}")
        for breach in breaches[:5]:
            print(f"        {breach}")
    raise typer.Exit(any(verdicts.values()))


def _print_figures(result: trial.Result) -> None:
    seen, orders = result.evidence, result.evidence.orders
    repeated = len(seen.questions) - len({(q.number, q.turn) for q in seen.questions})
    decisions = [outcome for order in orders for outcome in order.decisions.values()]
    print(f"\n{len(orders)} executions in {result.seconds:.0f} s: {_tally(o.kind for o in orders)}")
    print(f"{len(result.faults)} faults: {_tally(result.faults)}")
    print(f"{len(seen.questions)} model requests, of which {repeated} were repeats")
    print(f"{len(seen.writes)} writes; unknown outcomes decided: {_tally(decisions) or 'none'}")
    events, connections = sum(len(o.events) for o in orders), sum(o.connections for o in orders)
    print(f"{events} events over {connections} connections")
    if times := result.takeovers:
        median = statistics.median(times)
        print(f"{len(times)} takeovers timed: median {median:.2f} s, slowest {max(times):.2f} s")
    print()


def _tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))


if __name__ == "__main__":
    typer.run(main)
