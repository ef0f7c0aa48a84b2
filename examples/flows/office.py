"""The two actions that the example flows use."""

import logging
from pathlib import Path

from perdure.plugins import CallContext, Plugin

plugin = Plugin()
MANUAL = Path(__file__).parents[2] / "docs"


@plugin.action(effect="read")
def search(query: str) -> list[str]:
    """Find the paragraphs of Perdure's manual that share the most words with the query."""
    words = set(query.lower().split())
    paragraphs = [p for page in MANUAL.rglob("*.md") for p in page.read_text().split("\n\n")]
    return sorted(paragraphs, key=lambda p: -len(words.intersection(p.lower().split())))[:2]


@plugin.action(effect="write")
def refund(order: str, amount: float, call: CallContext) -> dict[str, str]:
    """Stands where your payment provider would be called. It writes to the server's log."""
    logging.warning("Refunded %s for order %s under %s", amount, order, call.idempotency_key)
    return {"receipt": call.idempotency_key}
