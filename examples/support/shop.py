"""The shop's side of the example. A real `refund` would call a payment provider."""

import json
import os
from pathlib import Path

from perdure.plugins import CallContext, Plugin

plugin = Plugin()
LEDGER = Path(os.environ.get("SHOP_LEDGER") or Path(__file__).with_name("refunds.jsonl"))


@plugin.action(effect="write", approval="always")
def refund(order: str, amount: float, call: CallContext) -> dict[str, object]:
    """Pay an amount back to the customer of an order."""
    with LEDGER.open("a") as ledger:
        print(
            json.dumps({"order": order, "amount": amount, "key": call.idempotency_key}), file=ledger
        )
    return {"refunded": amount, "order": order}
