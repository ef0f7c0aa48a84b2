"""pydantic-ai's own suite for durable engines, on the workflow driver and a journal in memory."""

from typing import ClassVar

import pytest
from pydantic_ai.capabilities.conformance import CALLS
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from perdure.adapters.pydantic_ai import PerdureDurability
from perdure.runtime.durable.journal import find_enclosing
from perdure.runtime.durable.memory_journal import MemoryExecution
from tests.adapters.memory import PREFIX, list_steps, read_log, run_workflow


class Engine:
    name = "Perdure"

    def __init__(self, stream):
        self.stream, self.runs = stream, {}

    def durability(self):
        return PerdureDurability(stream=self.stream)

    async def run(self, agent, prompt):
        return await self._drive(agent, prompt, MemoryExecution())

    async def recover(self, run, *, after=None):
        agent, prompt, execution = self.runs[run.id]
        entries = dict(execution.entries)
        if after is not None:
            log = read_log(execution)
            last = list_steps(execution, "done")[after - 1]
            length = [each.get("name") for each in log.values()].index(last) + 1
            kept = {*list(log)[:length]}
            kept |= {f"{PREFIX}/{each.get('name')}" for each in list(log.values())[:length]}
            entries = {name: entry for name, entry in entries.items() if find_enclosing(name, kept)}
        return await self._drive(agent, prompt, MemoryExecution(entries=entries))

    async def _drive(self, agent, prompt, execution):
        async def main(ctx):
            return (await agent.run(prompt)).output

        output = await run_workflow(main, execution)
        id = str(len(self.runs))
        self.runs[id] = agent, prompt, execution
        units, failed = list_steps(execution, "done"), list_steps(execution, "failed")
        return EngineRun(id, output, units, failed=failed)


class TestConformance(DurableEngineSuite):
    # The MCP case needs fastmcp, which is not among the packages for development.
    cases: ClassVar = {name: case for name, case in CALLS.items() if name != "MCP"}

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, request):
        can_stream = "concurrent_units" not in request.node.name  # that test's model cannot
        return Engine(stream=can_stream)
