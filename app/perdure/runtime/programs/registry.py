"""Which kind of execution a plan is."""

from perdure.runtime.plan import Plan
from perdure.runtime.programs.agent import AgentProgram
from perdure.runtime.programs.flow import FlowProgram
from perdure.runtime.programs.memory import MemoryProgram
from perdure.runtime.programs.program import Program
from perdure.runtime.programs.task import TaskProgram
from perdure.runtime.programs.workflow import WorkflowProgram

PROGRAMS: list[type[Program]] = [
    MemoryProgram,
    TaskProgram,
    FlowProgram,
    WorkflowProgram,
    AgentProgram,
]
"""The first that matches a plan runs it."""


def find_program(plan: Plan) -> Program:
    """Return the program that runs the plan."""
    return next(kind for kind in PROGRAMS if kind.matches(plan))(plan)
