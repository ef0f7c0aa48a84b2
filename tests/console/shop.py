"""A shop's support desk with a backlog, for looking at the console. All of its data is made up."""

import random
from typing import Literal

from pydantic import BaseModel, Field

from tests.rig import samples
from tests.rig.cast import Cast
from tests.rig.flows import flow
from tests.rig.processes import Api
from tests.rig.world import HANG_UP, Reply, calls, chunk, refuses, says

COMPLAINTS = {
    "damaged": "The lamp from order {} arrived with a cracked base.",
    "duplicate": "I was charged twice for order {}.",
    "late": "Order {} is three weeks late, and I no longer need it.",
}


class Refund(BaseModel):
    order: str
    amount: float = Field(description="In the order's currency.")
    currency: Literal["EUR", "USD"] = "EUR"
    reason: Literal["damaged", "duplicate", "late"]
    note: str | None = Field(None, description="Printed on the credit note.")


class Address(BaseModel):
    lines: str
    country: str = "DE"


class Replacement(BaseModel):
    order: str
    address: Address
    articles: list[str]
    billing: Address | None = None
    express: bool = False


def configure(config, world):
    def action(name, model, **more):
        return world.action(name, {}, parameters=model.model_json_schema(), **more)

    amount = "{{ arguments.amount }} {{ arguments.currency }}"
    config["models"]["main"] |= {"price": {"input": 3, "output": 15}}
    config["models"]["strong"] = world.model("strong", price={"input": 15, "output": 75})
    config["actions"] = {
        "look_up_order": world.action(
            "look_up_order", {"order": {"type": "string"}}, effect="read"
        ),
        "refund": action(
            "refund",
            Refund,
            approval="always",
            description="Pay an amount back to the customer.",
            title=f"Refund {amount} on order {{{{ arguments.order }}}}",
        ),
        "replace": action(
            "replace",
            Replacement,
            approval="always",
            title="Send a replacement for order {{ arguments.order }}",
        ),
        "charge": world.action("charge", {"amount": {"type": "number"}}, title=f"Charge {amount}"),
    }
    config["agents"] = {"support": {"actions": ["look_up_order", "refund", "replace"]}}
    large = {"when": "{{ arguments.amount > 1000 }}", "reason": "Use a bank transfer over 1,000."}
    config["policy"] = [{"verdict": "deny", "actions": "refund"} | large]


def seed(api, world, tickets=60):
    """Fill the inbox and decide some of it. Return an operator's key, and ids worth showing."""
    chance = random.Random(7)
    keys = {
        name: api.send_json("/v1/keys", name=name, scopes=["read", "approve", "run"])["key"]
        for name in ("day shift", "night shift")
    }
    items = [_ask_for_refund(api, world, chance) for _ in range(8)]
    items += [_ask_for_refund(api, world, chance, talks=True), _ask_to_replace(api, world)]
    size = {"kind": "clarification", "prompt": "Which warehouse ships order A-48177?"}
    api.run(flow=flow({"wait": size | {"response_schema": {"enum": ["Leipzig", "Lyon"]}}}))
    items += [_ask_for_refund(api, world, chance) for _ in range(tickets - 9)]
    world.results["charge"].append(HANG_UP)
    charge = {"action": "charge", "arguments": {"amount": 89.9, "currency": "EUR"}}
    [unknown] = api.pending(api.run(flow=flow(charge), user="customer-2207")["id"])

    world.always = lambda seen: says("That is settled. You will get an email shortly.")
    with Api(api.base_url, keys["night shift"]) as operator:
        ids = [item["id"] for item in items]
        operator.send_json("/v1/inbox/decide", ids=ids[:3], decision="approve")
        operator.send_json(f"/v1/inbox/{ids[3]}/deny", reason="It was refunded last week.")
        operator.send_json(
            f"/v1/inbox/{ids[4]}/approve", arguments=items[4]["arguments"] | {"amount": 25}
        )
    return keys["day shift"], {
        "refund": ids[8],
        "replacement": ids[9],
        "unknown": unknown["id"],
        "execution": items[8]["execution_id"],
    }


def seed_history(api, world):
    """Run what a developer would look into. Return ids worth showing."""
    for name, content in {
        "policies/returns.pdf": samples.pdf(
            "Returns", "A damaged article is replaced or refunded."
        ),
        "policies/shipping.md": "# Shipping\n\nReport a damaged parcel within 14 days.\n",
    }.items():
        api.put(f"/v1/workspaces/handbook/files/{name}", content=content)
    ids = _improve_a_prompt(api, world) | {"flow": _fail_a_flow(api, world)}
    Cast(world)
    ids["task"] = api.run(
        goal="Plan a rollback.", deliverables=["report.md"], strategy="taskboard"
    )["id"]
    world.always = lambda seen: refuses(400, "The account's quota is used up.")
    for order in ("A-48902", "A-48911"):
        api.run(agent="advisor@prod", input=f"Has order {order} been shipped?")
    return ids


def _improve_a_prompt(api, world):
    def store(*rules):
        system = "\n".join(["You advise the customers of a lamp shop.", *rules])
        advisor = {"description": "Answers questions about orders.", "actions": ["look_up_order"]}
        api.put("/v1/agents/advisor", json=advisor | {"system": system})

    store("Answer in one sentence.")
    api.put("/v1/agents/advisor/labels/prod", json={"revision": 1})
    chat = {"agent": "advisor", "session": "help", "user": "customer-3310"}
    looking = calls(("look_up_order", {"order": "A-48620"}))
    world.script(says("Yes, every lamp comes with a bulb."), looking, says("It is delayed."))
    api.run(**chat, input="Do your lamps come with a bulb?")
    curt = api.run(**chat, input="Where is my order A-48620?")["id"]
    api.send_json(f"/v1/executions/{curt}/feedback", score=-1, comment="Delayed until when?")
    store("If an order is late, give its new date and offer to cancel it.")
    better = "A-48620 is delayed, and should reach you on 14 January. Shall I cancel it instead?"
    world.script(looking, says(better))
    fork = api.send_json(f"/v1/executions/{curt}/fork?wait=60", agent="advisor@2", model="strong")
    return {"curt": curt, "fork": fork["id"]}


def _fail_a_flow(api, world):
    world.results["charge"].append(refuses(402, "The card has expired."))
    look = {"id": "order", "action": "look_up_order", "arguments": {"order": "{{ input }}"}}
    cases = {
        "card": [
            {"id": "collect", "action": "charge", "arguments": {"amount": 64, "currency": "EUR"}}
        ],
        "invoice": [{"id": "payment", "wait": {"signal": "paid"}}],
    }
    api.put("/v1/flows/checkout", json=flow(look, {"match": "card", "cases": cases}))
    return api.run(flow="checkout", input="A-48733")["id"]


def _ask_for_refund(api, world, chance, talks=False):
    order, user = f"A-{chance.randrange(48000, 49000)}", f"customer-{chance.randrange(1000, 9999)}"
    reason = "damaged" if talks else chance.choice(list(COMPLAINTS))
    amount = round(chance.uniform(30, 480), 2)
    request = {"agent": "support", "user": user, "input": COMPLAINTS[reason].format(order)}
    if talks:
        world.script(says("I am sorry. I can send a new one, or refund it. Shall I refund it?"))
        api.run(**request, session="web-chat")
        request |= {"input": "yes please", "session": "web-chat"}
    thought = (
        f"The order is paid and within 30 days. {amount} is over my limit, so a person decides."
    )
    refund = {"order": order, "amount": amount, "currency": "EUR", "reason": reason}
    asking = Reply([chunk(reasoning_content=thought), *calls(("refund", refund)).frames])
    world.script(calls(("look_up_order", {"order": order})), asking)
    return api.pending(api.run(**request)["id"])[0]


def _ask_to_replace(api, world):
    address = {"lines": "Goods inwards\nExample Street 12\n04109 Leipzig"}
    world.script(
        calls(("replace", {"order": "A-48213", "address": address, "articles": ["LAMP-02"]}))
    )
    request = {"agent": "support", "user": "customer-5120", "input": "Please send a new lamp."}
    return api.pending(api.run(**request)["id"])[0]
