"""The runtime's entry: running a program in its context."""

from dataclasses import replace

from perdure.core.messages import Message
from perdure.core.records import Outcome
from perdure.runtime.actions.identity import Identity
from perdure.runtime.agent import history
from perdure.runtime.agent.recall import inherit_prompt, recall_memories
from perdure.runtime.agent.session import load_turns, load_turns_with_summary
from perdure.runtime.calls.discovery import grant_actions
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.fork_approvals import renew_approvals
from perdure.runtime.programs.guarding import add_guards, guard_request, guard_result
from perdure.runtime.programs.program import Program
from perdure.runtime.request import ExecutionSpec


async def execute(program: Program, context: ExecutionContext) -> Outcome:
    """Run the program, or replay it and carry on. Raises a Failure or an Interruption."""
    plan = program.plan

    async def main() -> Outcome:
        loaded = await load_context(program, context)
        if plan.fork:
            await renew_approvals(context.run, plan.fork)
        outcome = await program.run(loaded)
        if loaded.guards and program.computes_result:
            return await guard_result(loaded.guards, outcome)
        return outcome

    return await context.run.drive(main(), plan.request.limits.max_seconds)


async def load_context(program: Program, context: ExecutionContext) -> ExecutionContext:
    """Add the plan's identity, guards and actions, its session's history and its memories.

    The program's plan becomes what the input guards pass of it.
    """
    plan = program.plan
    identity = Identity(
        plan.user, plan.context, context.load_secrets if plan.secret_names else None
    )
    await identity.refresh()
    context.run.journal.user = plan.user
    context = add_guards(replace(context, identity=identity), plan)
    if context.guards:
        program.plan = await guard_request(context.guards, context, plan)
    actions = await grant_actions(context, program.plan.actions, program.list_policies())
    context = replace(context, actions=actions)
    request = program.plan.request
    if plan.fork:
        context = replace(context, inherited_calls=plan.fork.writes)
        if not request.session:
            return replace(context, prompt=await inherit_prompt(context.run))
    if request.session or request.memory:
        return replace(context, prompt=await _load_prompt(request, context))
    return context


async def _load_prompt(request: ExecutionSpec, context: ExecutionContext) -> PromptContext:
    await context.run.journal.load(["session", "memory"])
    session = request.session
    turns = await _load_history(request, session, context) if session else []
    facts = []
    if request.memory:
        stores = [context.sessions.open_memory(session)] if session else []
        if request.memory.scope == "user":
            stores.append(context.sessions.open_user_memory())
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
