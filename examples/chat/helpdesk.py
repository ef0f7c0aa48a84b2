"""The shop's side of the chat: two actions and a guard. Every customer has the same invoices."""

import json
import os
from pathlib import Path

from phonenumbers import PhoneNumberMatcher

from perdure.plugins import CallContext, Plugin

plugin = Plugin()
LEDGER = Path(os.environ.get("SHOP_LEDGER") or Path(__file__).with_name("refunds.jsonl"))
INVOICES = {
    "INV-1041": {"item": "Desk lamp", "dollars": 49},
    "INV-1042": {"item": "Desk lamp", "dollars": 49},
    "INV-1057": {"item": "Two light bulbs", "dollars": 12},
}


@plugin.action(effect="read", bind={"customer": "{{ user }}"})
def list_invoices(customer: str) -> list[dict[str, object]]:
    """List the customer's invoices."""
    refunded = find_refunded(customer)
    return [{"invoice": id, **line, "refunded": id in refunded} for id, line in INVOICES.items()]


@plugin.action(bind={"customer": "{{ user }}"}, approval="always", approvers={"user": True})
def refund_invoice(customer: str, invoice: str, call: CallContext) -> dict[str, object]:
    """Pay one of the customer's invoices back in full."""
    if invoice not in INVOICES or invoice in find_refunded(customer):
        return {"refunded": False, "why": "There is no such invoice, or it was refunded before."}
    with LEDGER.open("a") as ledger:
        entry = {"customer": customer, "invoice": invoice, "key": call.idempotency_key}
        print(json.dumps(entry), file=ledger)
    return {"refunded": True, **INVOICES[invoice]}


@plugin.guard(streams="sentence")
def hide_phone_numbers(text: str) -> str:
    """Replace each phone number. One with no country code is read as a US number."""
    for found in reversed(list(PhoneNumberMatcher(text, "US"))):
        text = f"{text[: found.start]}[phone number]{text[found.end :]}"
    return text


def find_refunded(customer: str) -> set[str]:
    entries = map(json.loads, LEDGER.read_text().splitlines()) if LEDGER.exists() else ()
    return {entry["invoice"] for entry in entries if entry["customer"] == customer}
