"""Copying a server's stored definitions into the database of an evaluation."""

from perdure.client import Client
from perdure.client.records import Definition
from perdure.core import codec
from perdure.features.access.caller import Caller
from perdure.features.definitions.store import DefinitionStore
from perdure.runtime.actions.action import ActionSpec
from perdure.services import Services

Stored = dict[str, list[Definition]]
"""By kind."""


def fetch_stored(client: Client) -> Stored:
    """Fetch every revision of the stored agents and flows, and the stored actions."""
    stored: Stored = {"action": []}
    for kind, definitions in (("agent", client.agents), ("flow", client.flows)):
        names = [each.name for each in definitions.list() if each.revision]
        stored[kind] = [r for name in names for r in definitions.revisions(name, limit=None)]
    cursor = None
    while True:
        page = client.send("GET", "/v1/actions", cursor=cursor, limit=1000)
        stored["action"] += [Definition(**each) for each in page["items"] if each["revision"]]
        if (cursor := page["next_cursor"]) is None:
            return stored


async def copy_stored(services: Services, caller: Caller, stored: Stored) -> None:
    """Store the definitions under the revisions and the labels that they have on the server."""
    for kind, definitions in stored.items():
        store = DefinitionStore(services.database, caller.tenant, kind)
        for each in definitions:
            assert each.revision
            body = each.definition
            if kind == "action":  # its address is not given out, so only a case can answer it
                spec = ActionSpec.model_validate(body | {"kind": "client"})
                body = {"spec": spec.model_dump()}
            else:
                body = {name: value for name, value in body.items() if name != "webhook"}
            await store.restore(each.name, each.revision, codec.dumps(body))
            for label in (name for name, at in each.labels.items() if at == each.revision):
                await store.move_label(each.name, label, each.revision, caller)
