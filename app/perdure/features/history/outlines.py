"""What an execution was asked to do, read from its plan."""

from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, snapshots
from perdure.features.executions.service import require_found
from perdure.features.signals.service import find_flow
from perdure.runtime.flows.definition import Dag, DagStep
from perdure.runtime.flows.graph import Graph, draw
from perdure.runtime.plan import Plan

MAX_PLANS = 20


class Brief(Record):
    """The request, over the stored agent that it names. History and attachments are left out."""

    goal: str | None
    input: Json
    system: Json
    info: Json
    instruct: Json
    model: str | None
    actions: list[str]


@dataclass(frozen=True)
class OutlineService:
    """Views of an execution's plan, for the console."""

    database: Database

    async def read_brief(self, tenant: str, id: str) -> Brief:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            request = (await _read_plan(connection, id)).request
        return Brief(**{name: getattr(request, name) for name in Brief.model_fields})

    async def draw_graph(self, tenant: str, id: str) -> Graph:
        async with self.database.connection() as connection:
            await find_flow(connection, tenant, id)
            pinned = (await _read_plan(connection, id)).pinned_flow()
            steps = (step for block in pinned.index.blocks.values() for step in block)
            asks = any(isinstance(step, DagStep) and step.dag.plan for step in steps)
            entries = (
                await snapshots.read_planner_outputs(connection, id, MAX_PLANS) if asks else []
            )
        plans = {
            done["effect"].removesuffix("/@plan"): Dag.model_validate(done["value"]["dag"]).tasks
            for done in map(codec.loads, entries)
        }
        return draw(pinned.index, plans)


async def _read_plan(connection: Connection, id: str) -> Plan:
    return Plan.decode(await executions.read_plan(connection, id))
