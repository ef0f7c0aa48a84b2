"""The runtime's entry: running a program in its context."""

from dataclasses import replace

from perdure.core.messages import Message
from perdure.core.records import Outcome
from perdure.runtime.actions.action import GrantedAction
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READ_ARTIFACT_NAME
from perdure.runtime.agent import history
from perdure.runtime.agent.recall import inherit_prompt, recall_memories
from perdure.runtime.agent.session import load_turns, load_turns_with_summary
from perdure.runtime.calls.discovery import discover_tools
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.fork_approvals import renew_approvals
from perdure.runtime.programs.program import Program
from perdure.runtime.request import ExecutionSpec


async def execute(program: Program, context: ExecutionContext) -> Outcome:
    """Run the program, or replay it and carry on. Raises a Failure or an Interruption."""
    plan = program.plan

    async def main() -> Outcome:
        loaded = await load_context(program, context)
        if plan.fork:
            await renew_approvals(context.run, plan.fork)
        return await program.run(loaded)

    return await context.run.drive(main(), plan.request.limits.max_seconds)


async def load_context(program: Program, context: ExecutionContext) -> ExecutionContext:
    """Add the plan's actions, its session's history and its memories. Each is journaled."""
    context = replace(context, actions=await _grant_actions(program, context))
    request = program.plan.request
    if program.plan.fork:
        return replace(context, prompt=await inherit_prompt(context.run))
    if request.session or request.memory:
        return replace(context, prompt=await _load_prompt(request, context))
    return context


async def _grant_actions(program: Program, context: ExecutionContext) -> dict[str, GrantedAction]:
    catalog = context.catalog
    specs = await discover_tools(
        context, {READ_ARTIFACT_NAME: READ_ARTIFACT.spec} | program.plan.actions
    )
    policies = [policy for policy in (catalog.policy, *program.list_policies()) if policy]
    return {
        name: GrantedAction(name, spec, catalog.action(name), policies, catalog.hooks)
        for name, spec in specs.items()
    }


async def _load_prompt(request: ExecutionSpec, context: ExecutionContext) -> PromptContext:
    await context.run.journal.load(["session", "memory"])
    session = request.session
    turns = await _load_history(request, session, context) if session else []
    facts = []
    if request.memory:
        stores = [context.sessions.open_memory(session)] if session else []
        if request.workspace:
            stores.append(context.workspace)
        question = history.format_question(request)
        facts = await recall_memories(context.run, stores, question, request.memory)
    return PromptContext(turns, facts, in_session=session is not None)


async def _load_history(
    request: ExecutionSpec, session: str, context: ExecutionContext
) -> list[Message]:
    chars = request.max_history_chars
    if request.compaction and request.compaction.summarize:
        return await load_turns_with_summary(context, request, session, chars)
    is_limit_explicit = "max_history_chars" in request.model_fields_set
    return await load_turns(context, session, chars, tell_model=not is_limit_explicit)
