"""`perdure executions`"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli.narration import describe_wait
from perdure.cli.remote import following
from perdure.cli.remote.connecting import (
    PATIENT_RETRIES,
    LimitOption,
    UrlOption,
    open_client,
    parse_document,
)
from perdure.cli.remote.requests import format_request
from perdure.cli.terminal import AsJson, Exit, echo, echo_json, echo_table, fail, preview

app = typer.Typer(help="List, inspect and steer executions.", no_args_is_help=True)

ModelOption = Annotated[str | None, typer.Option(help="In place of the original's.")]
AgentOption = Annotated[
    str | None, typer.Option(help="In place of the original's, such as another revision: NAME@2.")
]
RepeatWrites = Annotated[
    bool, typer.Option("--repeat-writes", help="Go ahead even if a write may be made again.")
]


@app.command("list")
def search(
    status: str | None = None,
    agent: str | None = None,
    flow: str | None = None,
    workflow: str | None = None,
    session: str | None = None,
    limit: LimitOption = 20,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """List executions, newest first."""
    with open_client(url, as_json) as client:
        found = client.executions(
            status=status, agent=agent, flow=flow, workflow=workflow, session=session, limit=limit
        )
    if as_json:
        return echo_json(found)
    rows = [
        (e.id, e.status, e.agent or e.flow or e.workflow, f"{e.created_at:%F %TZ}") for e in found
    ]
    return echo_table(("ID", "STATUS", "AGENT OR FLOW", "CREATED"), rows)


@app.command()
def show(id: str, url: UrlOption = None, as_json: AsJson = False) -> None:
    """Show an execution's status, usage and result."""
    with open_client(url, as_json) as client:
        execution = client.attach(id).get()
    if as_json:
        return echo_json(execution)
    usage = execution.usage
    error = execution.error
    facts = {
        "status": execution.status,
        "agent": execution.agent,
        "revision": execution.agent_revision or execution.agent_version,
        "flow": execution.flow,
        "workflow": execution.workflow and f"{execution.workflow}@{execution.workflow_version}",
        "answered by": execution.answered_by if execution.answered_by != execution.agent else None,
        "start at": execution.start_at and f"{execution.start_at:%F %TZ}",
        "waiting on": ", ".join(describe_wait(dict(wait)) for wait in execution.waiting_on) or None,
        "tokens": f"{usage.input_tokens} in, {usage.output_tokens} out",
        "cost in USD": usage.cost_usd,
        "error": error and f"{error.code}: {error.message}",
        "retried by": execution.retried_by,
        "result": execution.text if execution.data is None else execution.data,
    }
    return echo("\n".join(f"{k}: {preview(v, None)}" for k, v in facts.items() if v is not None))


@app.command()
def follow(
    id: str,
    text: Annotated[
        bool, typer.Option("--text", help="Show text as it comes, not fields.")
    ] = False,
    wait: following.WaitOption = True,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Show it from its start, and exit as `run` does."""
    with open_client(url, as_json) as client:
        client.attach(id).get()  # so that a wrong address is reported at once
    with open_client(url, as_json, PATIENT_RETRIES) as client:
        following.follow(client.attach(id), as_text=text, wait=wait, as_json=as_json)


@app.command()
def requests(
    id: str,
    step: Annotated[str | None, typer.Option(help="Only this step's.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Repeat what the request before also held.")
    ] = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Show each request that it sent to a model."""
    with open_client(url, as_json) as client:
        found = client.attach(id).requests(step)
    if as_json:
        return echo_json(found)
    for before, request in zip([None, *found], found, strict=False):
        echo(format_request(request, None if full else before))
    return None


@app.command()
def fork(
    id: str,
    from_step: Annotated[str | None, typer.Argument(help="By default, it begins anew.")] = None,
    model: ModelOption = None,
    agent: AgentOption = None,
    repeat_writes: RepeatWrites = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Start a new one that keeps the steps before FROM_STEP, and print its id."""
    with open_client(url, as_json) as client:
        original = client.attach(id)
        started = original.fork(from_step, model=model, agent=agent, repeat_writes=repeat_writes)
        if as_json:
            echo_json(started.get())
        else:
            echo(started.id)


@app.command()
def retry(
    id: str,
    model: ModelOption = None,
    agent: AgentOption = None,
    repeat_writes: RepeatWrites = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Start a new one that goes on from where this one failed, and print its id."""
    with open_client(url, as_json) as client:
        started = client.attach(id).retry(model=model, agent=agent, repeat_writes=repeat_writes)
        if as_json:
            echo_json(started.get())
        else:
            echo(started.id)


@app.command()
def retry_failed(
    error_code: Annotated[str | None, typer.Option(help="Such as model_failed.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    flow: str | None = None,
    workflow: str | None = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, max=5e6, help="Only those that failed so recently.")
    ] = None,
    model: ModelOption = None,
    in_session: Annotated[
        bool, typer.Option("--in-session", help="A failed turn's retry takes its place.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Retry all that failed and have not been retried. It exits with 1 if any is refused."""
    since = None if minutes is None else datetime.now(UTC) - timedelta(minutes=minutes)
    with open_client(url, as_json) as client:
        result = client.retry_failed(
            error_code=error_code,
            agent=agent,
            flow=flow,
            workflow=workflow,
            since=since,
            model=model,
            in_session=in_session,
            dry_run=dry_run,
        )
    if as_json:
        echo_json(result)
    else:
        for refused in result.refused:
            echo(f"{refused.execution_id}: {preview(refused.error.message, None)}")
        rest = " The tenant's limits stopped it, so run it again later." * result.is_throttled
        echo(f"Matched {result.matched}, and retried {result.retried}.{rest}")
    raise typer.Exit(Exit.FAILED if result.refused else Exit.OK)


@app.command()
def save_case(
    id: str,
    cases: Annotated[Path, typer.Argument(help="A YAML or JSON file, which may be new.")],
    name: Annotated[str | None, typer.Option(help="Default: the execution's id.")] = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Add it to a file of cases for `perdure eval`, with what its actions answered."""
    from perdure.cli.evaluation import case_file, recording

    with open_client(url, as_json) as client:
        case = recording.build_case(client, id, name or id)
        case_file.add_case(cases, case)
    if as_json:
        echo_json(case)
    else:
        echo(f"Added {case['name']} to {cases}. Edit what it expects, if the run was a bad one.")


@app.command()
def cancel(
    id: str,
    force: Annotated[
        bool, typer.Option("--force", help="End a workflow without undoing its writes.")
    ] = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Cancel it. It is an error if it has already completed or failed."""
    with open_client(url, as_json) as client:
        execution = client.attach(id).cancel(force=force)
    if execution.status in ("completed", "failed"):
        fail("already_ended", f"{id} had already {execution.status}.", as_json)
    if as_json:
        echo_json(execution)
    elif execution.has_ended:
        echo(f"{id} is cancelled.")
    else:
        echo(f"{id} will be cancelled once it has undone its writes.")


@app.command()
def signal(
    id: str,
    name: str,
    value: Annotated[str, typer.Argument(help="JSON or YAML.")] = "null",
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Send a signal to a flow or a workflow."""
    with open_client(url, as_json) as client:
        execution = client.attach(id).signal(name, parse_document("VALUE", value))
    if as_json:
        echo_json(execution)
    else:
        echo(f"{id} has been sent {name}.")
