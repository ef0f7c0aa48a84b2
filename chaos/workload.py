"""What the clients ask for."""

from collections.abc import Iterator
from itertools import count, islice
from random import Random

from chaos.evidence import Json, Kind, Order
from chaos.outside import DELEGATE

TURNS = 3
DECK: list[Kind] = ["text", "action", "action", "approval", "approval", "flow", "flow", "session"]
NEW_KINDS: list[Kind] = ["workflow", "workflow", "delegate"]
"""Those that the previous release cannot run."""

_ORDER = {"order": "{{ input }}"}
FLOW = {
    "triggers": [
        {
            "when": "start",
            "steps": [
                {
                    "for_each": "{{ [1, 2, 3] }}",
                    "steps": [{"action": "lookup", "arguments": _ORDER}],
                },
                {"action": "charge", "arguments": _ORDER},
                {"agent": {"input": "flow#{{ input }}"}},
                {"set": {"answer": "{{ value }}"}},
                {"sleep": 0.2},
                {"wait": {"kind": "approval", "prompt": "Pay it out?"}},
                {"if": "{{ value.approved }}", "then": [{"action": "payout", "arguments": _ORDER}]},
            ],
        }
    ],
    "result": "{{ state.answer }}",
}


def batches(
    random: Random, executions: int, parts: int, before_upgrade: int = 0
) -> list[list[Order]]:
    """Each ends with an order that writes, so that a fault always has one to aim at.

    The first `before_upgrade` batches hold only what the previous release can run.
    """
    numbers = count(1)
    sizes = [executions // parts + (part < executions % parts) for part in range(parts)]
    decks = [DECK if part < before_upgrade else [*DECK, *NEW_KINDS] for part in range(parts)]
    return [
        [*islice(_dealt(random, deck, numbers), size - 1), _order(random, next(numbers), "action")]
        for size, deck in zip(sizes, decks, strict=True)
    ]


def request_for(order: Order) -> Json:
    prompt = {"input": f"{order.kind}#{order.number}"}
    match order.kind:
        case "text":
            return prompt
        case "action":
            return {**prompt, "actions": ["lookup", "charge"]}
        case "approval":
            return {**prompt, "actions": ["refund"]}
        case "flow":
            return {"input": order.number, "flow": FLOW}
        case "workflow":
            return {"input": order.number, "workflow": "fulfil"}
        case "delegate":
            return {**prompt, "delegates": [DELEGATE]}
        case "session":
            return {**prompt, "session": f"from-{min([order.number, *order.earlier])}"}


def _dealt(random: Random, deck: list[Kind], numbers: Iterator[int]) -> Iterator[Order]:
    while True:
        for kind in random.sample(deck, len(deck)):
            earlier: list[int] = []
            for _ in range(TURNS if kind == "session" else 1):
                order = _order(random, next(numbers), kind)
                order.earlier, earlier = earlier, [*earlier, order.number]
                yield order


def _order(random: Random, number: int, kind: Kind) -> Order:
    return Order(number, kind, random.random() < 0.7, hangs_up_after=random.randint(2, 20))
