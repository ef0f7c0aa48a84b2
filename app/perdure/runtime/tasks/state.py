"""What all parts of a running task share: its board, its workspace, and a way to ask each stage."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, NotFound, OutputInvalid
from perdure.core.events import TaskChanged
from perdure.core.records import Deliverable, Outcome
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.agent.loop import Agent, AgentRole
from perdure.runtime.agent.spec import AgentSpec, Stage
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.durable.journal import SaveTask
from perdure.runtime.output.contract import Validator
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.request import ExecutionSpec
from perdure.runtime.tasks import ledger
from perdure.runtime.tasks.board import Board, BoardPatch, Guidance
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.tasks.sizing import DEFAULT_CONTEXT_TOKENS, abridged, task_window
from perdure.runtime.workspace.contents import WorkspaceFile

GUIDANCE_TOPIC = "guidance"
BYTES_PER_TOKEN = 2
"""About half of what a token holds, which leaves room for the tools and the reply."""
_IMPARTIAL: tuple[Stage, ...] = ("verifier", "reflector")
_UNABRIDGED = ("goal", "criteria", "deliverables", "guidance", "your_card", "evidence")


class TaskState:
    def __init__(
        self,
        context: ExecutionContext,
        work: ExecutionSpec,
        effort: Effort,
        board: Board,
        inherited: Collection[str] = (),
    ) -> None:
        """What the `inherited` action calls wrote counts as this task's own work."""
        self._inherited = inherited
        self.context = context
        self.work = work
        self.effort = effort
        self.board = board
        self.run = context.run
        self.journal = context.run.journal
        self.writing: dict[str, str] = {}
        """Writes that are not in the ledger yet, each with the card that is making it."""

    def change(self, **changes: Json) -> None:
        patch = BoardPatch(base_revision=self.board.revision, **changes)
        self.board.apply(patch)
        self.journal.record(f"board/{self.board.revision}", patch.model_dump(exclude_defaults=True))
        summary = self.board.summary()
        if patch.phase or patch.criteria or patch.cards or patch.artifacts:
            self.journal.apply(SaveTask(codec.dumps(summary)))
        shown = patch.model_dump(
            include={"cards", "criteria", "artifacts", "guidance", "obstacles"}
        )
        changed = {name: value for name, value in shown.items() if value}
        changed["evidence"] = [
            each.model_dump(include={"id", "kind", "status", "title"}) for each in patch.evidence
        ]
        board = self.board
        self.journal.emit(
            TaskChanged(
                revision=board.revision, phase=board.phase, progress=summary.progress, **changed
            )
        )

    async def take_guidance(self) -> None:
        await self.run.fetch_mail()
        while mail := self.run.take(GUIDANCE_TOPIC):
            self.change(guidance=[Guidance(**mail.body)])

    def room(self, stage: Stage) -> int:
        """How much text that stage's prompt may hold."""
        models = self.context.catalog.models(self.work.model_for(stage))
        return task_window(models) * BYTES_PER_TOKEN

    @property
    def most_verified(self) -> int:
        """How much of a file or a response is kept for the verifier."""
        return max(ledger.MAX_BODY_CHARS, self.room("verifier") // 2)

    def evidence_for(self, stage: Stage, evidence: Sequence[Evidence]) -> list[Json]:
        sample = "".join(each.body[:500] for each in evidence) or " "
        bytes_per_char = len(codec.encode(sample)) / len(sample)
        return ledger.shown(evidence, int(self.room(stage) / 2 / bytes_per_char))

    def brief(self) -> dict[str, Json]:
        board = self.board
        work = self.work
        brief = {
            "goal": work.goal,
            "criteria": {criterion.id: criterion.text for criterion in board.criteria.values()},
            "deliverables": work.deliverables,
            "guidance": [guidance.text for guidance in board.guidance],
        }
        return {name: value for name, value in brief.items() if value}

    async def ask(
        self,
        name: str,
        stage: Stage,
        instruct: str,
        given: Mapping[str, Json],
        schema: Json,
        *,
        actions: Sequence[str] = (),
        check: Validator | None = None,
        hooks: Sequence[AgentHook] = (),
    ) -> Json:
        """One agent, under that name in the journal. Raises a Failure."""
        checks = {"the host": check} if check else {}
        rules = {"validators": list(checks), "max_retries": self.effort.repairs}
        output = OutputSpec.model_validate({"schema": schema} | rules)
        role = AgentRole(f"{name}/", name, False, stage, checks, hooks)
        return (await self.perform(role, instruct, given, output, actions)).data

    async def perform(
        self,
        role: AgentRole,
        instruct: str,
        given: Mapping[str, Json],
        output: OutputSpec | None,
        actions: Sequence[str] = (),
    ) -> Outcome:
        work = self.work
        context = self.context
        job = {name: value for name, value in given.items() if value}
        said_by_models = {name: job[name] for name in job if name not in _UNABRIDGED}
        job |= abridged(said_by_models, self.room(role.stage) // 4)
        own = {"input": job, "output": output, "actions": list(actions), "retrieve": None}
        if role.stage in _IMPARTIAL:  # they get nothing that could talk them into a verdict
            spec = AgentSpec(
                model=work.model_for(role.stage), instruct=instruct, input=job, output=output
            )
            context = replace(context, prompt=PromptContext())
        else:
            said = [] if work.instruct is None else [codec.as_text(work.instruct)]
            own["input"] = job | ({} if work.input is None else {"input": work.input})
            spec = work.model_copy(update=own | {"instruct": "\n\n".join([*said, instruct])})
        role = replace(role, default_window=DEFAULT_CONTEXT_TOKENS)
        try:
            return await Agent(context, spec, role).run()
        except LimitExceeded as failure:
            if actions or failure.limit != "max_turns":
                raise
            raise OutputInvalid("The model kept calling actions, and gave no answer.") from None

    async def own_files(self, name: str) -> list[str]:
        """Those in the ledger that are its workers' doing, and must not pass for sources."""
        evidence = self.board.evidence
        workspace = self.context.workspace
        reported = {each.copy_of for each in evidence if each.kind == "readback"}

        async def is_own(path: str) -> bool:
            try:
                file, _ = await retry_on_outage(partial(workspace.read, path, 0))
            except NotFound:
                return True  # its readback will say that it is gone
            return self._wrote(file) and "execution" not in file.scope  # as artifacts have

        async def find() -> Json:
            paths = dict.fromkeys(each.copy_of for each in evidence if each.copy_of)
            return [path for path in paths if path in reported or await is_own(path)]

        return list(await self.run.step(name, find))

    async def read_back(
        self, name: str, paths: Sequence[str]
    ) -> list[tuple[Deliverable, Evidence]]:
        """The files as they are stored, whatever a model says of them."""

        async def read() -> Json:
            found = [await retry_on_outage(partial(self._read, path)) for path in paths]
            return [[part.model_dump() for part in pair] for pair in found]

        pairs = await self.run.step(name, read) if paths else []
        return [(Deliverable(**file), Evidence(**evidence)) for file, evidence in pairs]

    async def _read(self, path: str) -> tuple[Deliverable, Evidence]:
        workspace = self.context.workspace
        digest = hashlib.sha256()
        size = 0
        entry = partial(ledger.seen, kind="readback", title=path, names=[path], copy_of=path)
        try:
            file, chunks = await workspace.stream(path)
            async for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
            text = await workspace.searched_text(path)
        except NotFound:
            return Deliverable(path=path), entry("There is no such file.", status="failed")
        if size and file.extraction.status == "none":
            text = f"{size} bytes of {file.media_type}. {file.extraction.reason}"
        state = "empty" if not text.strip() else "written" if self._wrote(file) else "untouched"
        found = Deliverable.model_validate(
            {"path": path, "status": state, "bytes": size, "sha256": digest.hexdigest()}
        )
        return found, entry(text, self.most_verified, sha256=found.sha256)

    def _wrote(self, file: WorkspaceFile) -> bool:
        source = file.source if isinstance(file.source, dict) else {}
        is_own = source.get("execution") == self.journal.execution_id
        return is_own or source.get("action_call") in self._inherited
