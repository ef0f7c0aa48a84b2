"""A short trial of a rolling upgrade, and then of each way in which the database can be lost."""

import asyncio

import pytest

from chaos import checker, disk, release, trial
from chaos.fleet import is_current, running_fleet

OUTAGES = ["cut_network", "black_hole_network", "fail_over", "fill_disk"]


def test_the_promises_hold_through_an_upgrade_and_every_database_outage():
    if not release.is_in_history(release.PREVIOUS):
        pytest.skip("the previous release is not in this repository's history")
    if not disk.can_mount():
        pytest.skip("unshare cannot mount a tmpfs")
    plan = trial.Trial(1, 105, OUTAGES, 10, 400, mixed_faults=["isolate_worker"])
    with running_fleet(lease=2, previous=release.PREVIOUS) as fleet:
        assert not any(map(is_current, fleet.processes))
        result = asyncio.run(trial.run(plan, fleet))
        assert fleet.complaints() == []
        assert all(map(is_current, fleet.processes))
    assert checker.violations(result.evidence) == {}
    assert len(result.measured.recoveries) == len(OUTAGES)
    assert result.measured.unnoticed == []
