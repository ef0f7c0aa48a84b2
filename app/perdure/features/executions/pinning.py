"""Finding everything that an execution names, checking it, and pinning it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from perdure.core.errors import Invalid, describe_unknown
from perdure.core.paths import format_path
from perdure.core.threads import in_thread
from perdure.features.catalog.service import TenantConfig
from perdure.features.definitions.service import DefinitionService
from perdure.features.executions import unused
from perdure.features.executions.checks import check_agent, check_skills, require_known
from perdure.features.skills.service import SkillService
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.actions.identity import Identity
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.recall import bind_filters
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows import definition as steps
from perdure.runtime.flows.definition import Dag, Flow, Step, walk
from perdure.runtime.flows.limits import MAX_DEFINED_STEPS
from perdure.runtime.flows.options import AgentCall, Listening
from perdure.runtime.flows.pinned import merge_agent_spec
from perdure.runtime.flows.references import find_undefined_in_dag, find_undefined_in_flow
from perdure.runtime.output.shape import Shape
from perdure.runtime.plan import Plan
from perdure.runtime.request import AgentDefinition, ExecutionSpec
from perdure.runtime.skills.skill import PinnedSkill
from perdure.runtime.subagents.hooks import TRANSFER, make_tool_name
from perdure.runtime.subagents.pins import PinnedAgent, Pins, specialize
from perdure.runtime.tasks.effort import VERSION, Effort
from perdure.runtime.tasks.spec import TaskSpec

MAX_WARNINGS = 20
MAX_STEPS_ON_LOOP = 50
MAX_AGENTS = 100


@contextmanager
def locate_errors(location: str, separator: str = ".") -> Iterator[None]:
    """Prefix an Invalid that is raised within with where it was found."""
    try:
        yield
    except Invalid as error:
        raise Invalid(
            f"{location}{separator}{error}" if location else str(error), code=error.code
        ) from None


class Pinning:
    """One walk through an agent, a flow or a DAG, which collects and checks what it names."""

    def __init__(
        self,
        tenant: str,
        tenant_config: TenantConfig,
        agents: DefinitionService,
        flows: DefinitionService,
        skills: SkillService,
        execution_spec: ExecutionSpec,
    ) -> None:
        self._tenant = tenant
        self._tenant_config = tenant_config
        self._execution_spec = execution_spec
        self._stored_agents = agents
        self._stored_flows = flows
        self._stored_skills = skills
        self.identity: Identity | None = None
        """An execution's, which stored agents' `retrieve` filters may read."""
        self.skills: dict[str, PinnedSkill] = {}
        self._actions: dict[str, ActionSpec] = {}
        self._handlers: dict[str, ActionSpec] = {}
        self._agents: dict[str, PinnedAgent] = {}
        self._efforts: dict[str, Effort] = {}
        self._resolved: dict[str, AgentDefinition] = {}
        self._walked: set[str] = set()
        self._flows: dict[str, Flow] = {}
        self._unchecked: list[tuple[str, Flow]] = []
        self._own_name: str | None = None
        self._count = 0
        self._is_for_execution = False
        self._is_inline = True
        self.inline_calls: list[AgentCall] = []
        """The agent steps that were written here, and not in a stored flow."""
        self.agent_definitions: dict[str, AgentDefinition] = {}
        """By reference, each stored agent that a step names."""
        self.revisions: dict[str, tuple[str, int | None]] = {}
        """By reference, each stored flow's name and revision."""
        self.warnings: list[str] = []
        self._locations: list[str] = []

    def warn(self, found: Iterable[str]) -> None:
        """Keep the first warnings, each with the location that is being checked."""
        location = "".join(self._locations)
        self.warnings += [
            location + each for each in islice(found, MAX_WARNINGS - len(self.warnings))
        ]

    async def _warn_of_names(self, found: Iterator[str]) -> None:
        """Keep warnings.

        Finding them compiles every expression, so a large flow's are found off the event loop.
        """
        if self._count > MAX_STEPS_ON_LOOP:
            await in_thread(lambda: self.warn(found))
        else:
            self.warn(found)

    @contextmanager
    def _locate(self, location: str, separator: str = ".") -> Iterator[None]:
        """Return the errors and the warnings within it their location."""
        self._locations.append(location + separator)
        with locate_errors(location, separator):
            yield
        self._locations.pop()

    async def build_plan(self) -> Plan:
        """Check everything, and return the plan. Raises Invalid, with the location."""
        self._is_for_execution = True
        await self.check()
        spec = self._execution_spec
        plan = Plan(
            request=spec,
            actions=self._actions,
            flows=self._flows,
            agents=self._agents,
            handlers=self._handlers,
            skills=self.skills,
        )
        if spec.dag and spec.dag.plan and (spec.skills or spec.output):
            plan.planned_tasks_inherit = True
        if self._efforts:
            plan.efforts = self._efforts
        return plan

    async def build_agent_plan(self) -> Plan:
        """Check an agent or a task, and return its plan. Raises Invalid."""
        self._is_for_execution = True
        spec = self._execution_spec
        self._add_actions([*spec.pinned_actions, *spec.validating_actions])
        await self.check_agent(None)
        plan = Plan(request=spec, actions=self._actions)
        # What is empty stays unset, and so out of the stored plan.
        if self._agents:
            plan.agents = self._agents
        if self.skills:
            plan.skills = self.skills
        if spec.goal:
            plan.effort = self._pin_effort(spec)
        return plan

    async def check_agent(self, name: str | None) -> None:
        """Check the skills and the agents that an agent names. It may name itself, as `name`."""
        self._own_name = name
        spec = self._execution_spec
        await self.pin_skills(spec, spec.all_actions)
        await self._pin_subagents(spec)

    def pin_action(self, name: str) -> None:
        if name.endswith("*"):
            raise Invalid("action: name one tool.", code="unknown_action")
        self._grant("action", [name])

    async def pin_agent_use(self, reference: str | None, asked: AgentSpec) -> None:
        """Pin what a workflow's `ctx.agent` needs."""
        self._is_for_execution = True
        if reference:
            self.agent_definitions[reference] = await self._pin_stored_agent(reference)
        spec = specialize(self._execution_spec, self._agents.get(reference or ""), asked)
        await self._pin_use(spec)
        if reference:
            self._check_stored_agent(self.agent_definitions[reference])

    def get_pins(self) -> Pins:
        return Pins(actions=self._actions, agents=self._agents, skills=self.skills)

    async def check(self) -> None:
        execution_spec = self._execution_spec
        await self.pin_skills(execution_spec, execution_spec.actions)
        if execution_spec.dag:
            with self._locate("dag"):
                self._pin_dag(execution_spec.dag, execution_spec.actions)
                await self._pin_steps(execution_spec.dag.tasks, "tasks")
                await self._warn_of_names(find_undefined_in_dag(execution_spec.dag))
        else:
            await self._pin_subflow(execution_spec.flow or "")
        await self._check_stored_flows()

    async def check_named(self, name: str, flow: Flow) -> None:
        self._flows[name] = flow
        await self._pin_flow(flow)
        await self._check_stored_flows()

    async def pin_skills(self, spec: AgentSpec, actions: list[str]) -> None:
        new = [reference for reference in spec.skills if reference not in self.skills]
        self.skills |= await self._stored_skills.pin(self._tenant, new)
        check_skills(
            [self.skills[reference] for reference in spec.skills], actions, self._tenant_config
        )

    async def _check_stored_flows(self) -> None:
        self._is_inline = False
        while self._unchecked:
            reference, flow = self._unchecked.pop()
            with self._locate(f"In the flow {reference!r}", ", "):
                await self._pin_flow(flow)

    async def _pin_subflow(self, flow: str | Flow) -> None:
        if isinstance(flow, Flow):
            with self._locate("flow"):
                await self._pin_flow(flow)
        elif flow not in self._flows:
            with locate_errors("flow", ": "):
                stored = await self._stored_flows.resolve(self._tenant, flow)
            self._flows[flow] = Flow.model_validate(stored.definition)
            self.revisions[flow] = stored.name, stored.revision
            self._unchecked.append((flow, self._flows[flow]))

    async def _pin_flow(self, flow: Flow) -> None:
        found: list[Step] = []
        for index, trigger in enumerate(flow.triggers):
            found += await self._pin_steps(trigger.steps, f"triggers[{index}].steps")
        for index, trigger in enumerate(flow.triggers):
            if isinstance(trigger.when, Listening) and trigger.when.field:
                with locate_errors(f"triggers[{index}].when.field", ": "):
                    self._check_field(trigger.when, found)
        if self._is_inline:  # a stored flow had these warnings when it was stored
            await self._warn_of_names(find_undefined_in_flow(flow))

    async def _pin_steps(self, block: list[Step], location: str) -> list[Step]:
        found = list(walk(block, location))
        self._count += len(found)
        if self._count > MAX_DEFINED_STEPS:
            raise Invalid(f"{location}: with its sub-flows it has over {MAX_DEFINED_STEPS} steps.")
        for here, step in found:
            with self._locate(here):
                await self._pin_step(step)
        return [step for _, step in found]

    async def _pin_step(self, step: Step) -> None:
        match step:
            case steps.ActionStep():
                self.pin_action(step.action)
            case steps.CallStep():
                require_known("call", "handler", [step.call], self._tenant_config.handlers)
                self._handlers[step.call] = self._tenant_config.handlers[step.call].spec
            case steps.AgentStep():
                await self._pin_agent(step.agent)
            case steps.FlowStep():
                await self._pin_subflow(step.flow)
            case steps.DagStep():
                with locate_errors("dag"):
                    self._pin_dag(step.dag, [])

    def _pin_dag(self, dag: Dag, default_actions: list[str]) -> None:
        if dag.plan:
            self._grant("actions", default_actions if dag.actions is None else dag.actions)
            self._require_model(self._execution_spec)

    async def _pin_agent(self, call: AgentCall) -> None:
        if call.agent:
            with locate_errors("agent", ": "):
                self.agent_definitions[call.agent] = await self._pin_stored_agent(call.agent)
        with locate_errors("agent"):
            spec = merge_agent_spec(self._execution_spec, self._agents, call, {})
            await self._pin_use(spec)
            if call.goal is not None:
                require_known("effort", "effort", [spec.effort], self._tenant_config.efforts)
                self._efforts[spec.effort] = self._pin_effort(spec)
        if call.agent:
            with self._locate(f"agent: {call.agent!r}", ": "):
                self._check_stored_agent(self.agent_definitions[call.agent])
        if self._is_inline:
            self.inline_calls.append(call)

    async def _pin_use(self, spec: PinnedAgent) -> None:
        """Check an agent as one step uses it, and pin what it names."""
        self._check_inner_agent(spec)
        self._grant("actions", spec.actions)
        self._grant("output.validators", spec.validating_actions)
        self._add_actions(spec.pinned_actions)
        await self.pin_skills(spec, spec.all_actions)
        await self._pin_subagents(spec)

    async def _pin_stored_agent(self, reference: str) -> AgentDefinition:
        if reference in self._resolved:
            return self._resolved[reference]
        if len(self._resolved) >= MAX_AGENTS:
            raise Invalid(f"An execution can reach {MAX_AGENTS} stored agents at most.")
        stored = await self._stored_agents.resolve(self._tenant, reference)
        agent = self._resolved[reference] = AgentDefinition.model_validate(stored.definition)
        if agent.flow or agent.dag or agent.workflow:
            raise Invalid(f"{reference!r} runs a flow or a DAG, or a workflow, and so is no agent.")
        given = agent.model_fields_set & PinnedAgent.model_fields.keys()
        fields = {name: getattr(agent, name) for name in given}
        if agent.retrieve and self.identity:
            fields["retrieve"] = bind_filters(agent.retrieve, self.identity)
        if agent.is_task:
            require_known("effort", "effort", [agent.effort], self._tenant_config.efforts)
            fields["pinned_effort"] = self._pin_effort(agent)
        self._agents[reference] = PinnedAgent(**fields)
        return agent

    async def _pin_subagents(self, spec: TaskSpec) -> None:
        """Pin the agent's delegates and handoffs, and theirs. Each brings its own actions."""
        _check_subagent_names(spec)
        for field in ("delegates", "handoffs"):
            for reference in getattr(spec, field):
                if reference in self._walked or reference == self._own_name:
                    continue
                self._walked.add(reference)
                with locate_errors(field, ": "):
                    agent = await self._pin_stored_agent(reference)
                with self._locate(f"{field}: {reference!r}", ": "):
                    inner = specialize(spec, self._agents[reference], AgentSpec())
                    self._check_inner_agent(inner)
                    self._check_stored_agent(agent)
                    self._add_actions([*inner.pinned_actions, *inner.validating_actions])
                    await self.pin_skills(inner, inner.all_actions)
                    await self._pin_subagents(inner)

    def _check_inner_agent(self, spec: AgentSpec) -> None:
        within_budget = spec.model_copy(update={"limits": self._execution_spec.limits})
        check_agent(within_budget, self._tenant_config)
        self._require_model(spec)

    def _check_stored_agent(self, agent: AgentDefinition) -> None:
        """Refuse what an agent cannot have within an execution, and warn of what is ignored."""
        unmatched = list(unused.find_unmatched_in_step(agent, self._execution_spec))
        # Until there is an execution, its request may yet bring what the agent needs.
        if unmatched and self._is_for_execution:
            raise Invalid(unmatched[0], code="unsupported_in_step")
        self.warn(unmatched)
        self.warn(unused.find_unused_in_step(agent, self._execution_spec))

    def _pin_effort(self, spec: TaskSpec) -> Effort:
        """Return its effort in full, so that a later release's defaults change nothing."""
        return Effort(**vars(self._tenant_config.efforts[spec.effort]) | {"version": VERSION})

    def _add_actions(self, names: list[str]) -> None:
        self._actions |= {name: self._tenant_config.actions[name].spec for name in names}

    def _require_model(self, spec: AgentSpec) -> None:
        if self._is_for_execution and spec.model_for("executor") is None:
            raise Invalid("model: name one, since there is no default_model.", code="unknown_model")

    def _grant(self, location: str, names: list[str]) -> None:
        require_known(location, "action", names, self._tenant_config.actions)
        for name in names:
            if "actions" in self._execution_spec.model_fields_set and not is_among(
                name, self._execution_spec.actions
            ):
                message = f"{location}: {name!r} is not among the request's actions."
                raise Invalid(message, code="action_not_listed")
            self._actions[name] = self._tenant_config.actions[name].spec

    def _check_field(self, listening: Listening, found: list[Step]) -> None:
        id, path = listening.split_field()
        agents = [step for step in found if isinstance(step, steps.AgentStep) and step.id]
        sources = [step.agent for step in agents if step.id == id]
        if not sources:
            raise Invalid(describe_unknown("agent step", id, [step.id or "" for step in agents]))
        for call in sources:
            output = merge_agent_spec(self._execution_spec, self._agents, call, {}).output
            if not (
                output
                and output.is_data
                and Shape.of(output.as_schema(for_checking=False)).at(path)
            ):
                raise Invalid(f"The output of {id!r} declares no {format_path(path)!r}.")


def _check_subagent_names(spec: TaskSpec) -> None:
    if spec.handoffs and spec.is_task:
        raise Invalid("handoffs: a task cannot hand off, since its own work is verified.")
    taken = set(spec.all_actions)
    for field, prefix in (("delegates", ""), ("handoffs", TRANSFER)):
        for reference in getattr(spec, field):
            tool = make_tool_name(reference, prefix)
            if tool in taken:
                raise Invalid(f"{field}: the tool {tool!r} is named twice.")
            taken.add(tool)
