"""Runs one trial, and prints its figures and its verdict."""

import logging
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import Annotated

import typer
import uvloop

from chaos import checker, disk, faults, release, trial
from chaos.fleet import running_fleet

TAKEOVER_MARGIN = 2
RECOVERY_SECONDS = 15
SECONDS_TO_MEND = 45


def main(
    seed: int = 1,
    executions: Annotated[int, typer.Option(min=1)] = 2000,
    rounds: Annotated[int, typer.Option(min=1, help="Each has every fault once.")] = 2,
    mixed_rounds: Annotated[
        int, typer.Option(min=0, help="Rounds before those, during an upgrade from --previous.")
    ] = 1,
    previous: Annotated[str, typer.Option(help="An earlier release's commit.")] = release.PREVIOUS,
    only: Annotated[
        list[str] | None, typer.Option(help=f"Leave out other faults: {', '.join(faults.ALL)}.")
    ] = None,
    per_second: Annotated[float, typer.Option(min=1, help="New executions.")] = 25,
    lease: Annotated[float, typer.Option(min=1, help="PERDURE_LEASE_SECONDS.")] = 3,
    fence: Annotated[bool, typer.Option(help="Without it, the checker should fail.")] = True,
) -> None:
    """Break a cluster under load, and check from outside that it kept its promises."""
    logging.getLogger("perdure").setLevel(logging.CRITICAL)  # Postgres dying is no news here
    chosen = _choose_faults(only or faults.ALL)
    if mixed_rounds and not (fence and release.is_in_history(previous)):
        reason = "it is not in this repository's history" if fence else "there is no fence"
        print(f"LEFT OUT: the upgrade from {previous}, because {reason}.")
        mixed_rounds = 0
    mixed = [fault for fault in chosen if fault in faults.MIXED] * mixed_rounds
    plan = trial.Trial(seed, executions, chosen * rounds, per_second, 0, mixed)
    schedule = plan.order_faults(Random(seed))
    if not 0 < len(schedule) <= executions:
        raise typer.BadParameter(f"There are {len(schedule)} faults. Give 1 to {executions}.")
    seconds = executions / per_second + len(schedule) * (lease + SECONDS_TO_MEND)
    print(f"Seed {seed}, lease {lease:g} s, for at most {seconds:.0f} s")
    if mixed:
        print(f"The fleet starts as {previous}, which cannot start again after the migration.")
        print("So until the upgrade is finished, only this release's processes are killed.")
    program = None if fence else trial.UNFENCED
    with running_fleet(lease, program, previous if mixed else None) as fleet:
        result = uvloop.run(trial.run(replace(plan, seconds=seconds), fleet))
        complaints = fleet.complaints()
    _print_figures(result)
    verdicts = _judge(result, lease)
    verdicts["Every fault struck."] = list(Counter(schedule) - Counter(result.faults))
    verdicts["No process logged an error or died by itself."] = complaints
    for promise, breaches in verdicts.items():
        print(f"FAIL  {promise} ({len(breaches)})" if breaches else f"ok    {promise}")
        for breach in breaches[:5]:
            print(f"        {breach}")
    raise typer.Exit(any(verdicts.values()))


def _choose_faults(names: list[str]) -> list[str]:
    if unknown := set(names) - set(faults.ALL):
        raise typer.BadParameter(f"There is no such fault: {', '.join(sorted(unknown))}.")
    if "fill_disk" in names and not disk.can_mount():
        print("LEFT OUT: the full disk, because `unshare` cannot mount a tmpfs on this host.")
        return [name for name in names if name != "fill_disk"]
    return names


def _judge(result: trial.Result, lease: float) -> dict[str | None, list[str]]:
    """List the breaches of each promise."""
    found = checker.violations(result.evidence)
    measured = result.measured
    verdicts = {check.__doc__: found.get(check.__name__, []) for check in checker.CHECKS}
    verdicts[f"Every takeover came within the lease and {TAKEOVER_MARGIN} s."] = [
        f"{seconds:.2f} s" for seconds in measured.takeovers if seconds > lease + TAKEOVER_MARGIN
    ]
    verdicts["Every API said when it was not ready."] = measured.unnoticed
    verdicts[f"Every API was ready within {RECOVERY_SECONDS} s of an outage's end."] = [
        f"{outage}: {seconds:.2f} s"
        for outage, times in measured.recoveries.items()
        for seconds in times
        if seconds > RECOVERY_SECONDS
    ]
    return verdicts


def _print_figures(result: trial.Result) -> None:
    seen, orders = result.evidence, result.evidence.orders
    repeated = len(seen.questions) - len({q.identity for q in seen.questions})
    decisions = [outcome for order in orders for outcome in order.decisions.values()]
    print(f"\n{len(orders)} executions in {result.seconds:.0f} s: {_tally(o.kind for o in orders)}")
    print(f"{len(result.faults)} faults: {_tally(result.faults)}")
    print(f"{len(seen.questions)} model requests, of which {repeated} were repeats")
    print(f"{len(seen.writes)} writes; unknown outcomes decided: {_tally(decisions) or 'none'}")
    events, connections = sum(len(o.events) for o in orders), sum(o.connections for o in orders)
    print(f"{events} events over {connections} connections")
    if times := result.measured.takeovers:
        print(f"{len(times)} takeovers timed: {_summarize(times)}")
    for outage, times in sorted(result.measured.recoveries.items()):
        print(f"{len(times)} recoveries from a {outage}: {_summarize(times)}")
    if result.measured.shared is not None:
        print(f"{result.measured.shared} executions asked the model from both releases")
    print()


def _summarize(times: list[float]) -> str:
    return f"median {statistics.median(times):.2f} s, slowest {max(times):.2f} s"


def _tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))


if __name__ == "__main__":
    typer.run(main)
