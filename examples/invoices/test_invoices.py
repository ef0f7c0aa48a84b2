"""The invoice run's own tests. They need no server, database or model."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from perdure.plugins import ActionFailed
from perdure.testing import Harness

DAY = timedelta(days=1)


def make_batch(size):
    """Make invoices 1 to `size`. Every hundredth, from the third, is for 10,000."""
    return [
        {"number": f"N{n}", "text": f"Pay Shop{n} the sum of {10_000 if n % 100 == 3 else n}."}
        for n in range(1, size + 1)
    ]


def read_invoice(request):
    payee, total = re.search(r"Pay (\w+) the sum of (\d+)", request.text).groups()
    return {"payee": payee, "total": int(total)}


def list_invoices(run, action):
    return [arguments["invoice"] for name, arguments in run.writes if name == action]


@pytest.fixture
def harness():
    harness = Harness(Path(__file__).with_name("perdure.yaml"))
    harness.script(read_invoice)
    for action in ("pay", "reverse", "close_batch"):
        harness.stub(action, "booked")
    return harness


def test_outliers_wait_for_approval_while_the_rest_are_paid(harness):
    run = harness.start(workflow="pay_invoices", input=make_batch(500))
    outliers = {item.arguments["number"]: item for item in run.pending}
    assert outliers.keys() == {"N3", "N103", "N203", "N303", "N403"}
    assert len(list_invoices(run, "pay")) == 495

    run.deny(outliers.pop("N203"))
    for item in outliers.values():
        run.approve(item)
    harness.skip(DAY)

    total = sum(n for n in range(1, 501) if n % 100 != 3) + 4 * 10_000
    assert run.data == {"paid": total, "declined": ["N203"]}
    assert len(set(list_invoices(run, "pay"))) == len(list_invoices(run, "pay")) == 499
    assert run.writes[-1] == ("close_batch", {"total": total})
    assert len(harness.requests) == 500


def test_a_total_that_makes_no_sense_is_read_again(harness):
    harness.script({"payee": "Shop1", "total": -1})
    run = harness.start(workflow="pay_invoices", input=make_batch(1))
    assert run.writes == [("pay", {"invoice": "N1", "payee": "Shop1", "amount": 1})]
    assert len(harness.requests) == 2


def test_the_batch_closes_after_a_day(harness):
    run = harness.start(workflow="pay_invoices", input=make_batch(2))
    harness.skip(DAY - timedelta(seconds=1))
    assert [wait.kind for wait in run.waiting_on] == ["sleep"]
    harness.skip(1)
    assert run.data == {"paid": 3, "declined": []}


def test_a_failure_reverses_every_payment_newest_first(harness):
    harness.stub("close_batch", ActionFailed("The bank is closed."))
    run = harness.start(workflow="pay_invoices", input=make_batch(20))
    run.approve()
    harness.skip(DAY)
    assert "The bank is closed." in run.error.message
    assert len(list_invoices(run, "pay")) == 20
    assert list_invoices(run, "reverse") == list_invoices(run, "pay")[::-1]


@pytest.mark.parametrize(
    ("closing", "status"), [("booked", "completed"), (ActionFailed("Closed."), "failed")]
)
def test_no_crash_changes_what_is_paid_or_reversed(harness, closing, status):
    harness.stub("close_batch", closing)

    def scenario(harness):
        run = harness.start(workflow="pay_invoices", input=make_batch(3))
        run.approve()
        harness.skip(DAY)
        assert run.status == status

    harness.check_crashes(scenario)
