"""A stand-in for a bank, which appends each entry to ledger.jsonl."""

import json
from pathlib import Path

from perdure.plugins import Plugin

plugin = Plugin()


def book(**entry: object) -> str:
    with Path("ledger.jsonl").open("a") as ledger:
        print(json.dumps(entry), file=ledger)
    return "booked"


@plugin.action()
def pay(invoice: str, payee: str, amount: float) -> str:
    """Pay an invoice."""
    return book(invoice=invoice, payee=payee, amount=amount)


@plugin.action()
def reverse(invoice: str, payee: str, amount: float) -> str:
    """Reverse an invoice's payment."""
    return book(invoice=invoice, payee=payee, amount=-amount)


@plugin.action()
def close_batch(total: float) -> str:
    """Close the day's batch."""
    return book(closed=total)
