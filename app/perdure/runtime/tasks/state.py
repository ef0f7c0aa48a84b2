"""What all parts of a running task share: its board, its workspace, and a way to ask each stage."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, NotFound, OutputInvalid
from perdure.core.events import TaskChanged
from perdure.core.records import Deliverable, Outcome
from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.guidance import GUIDANCE_TOPIC
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.agent.loop import Agent, AgentRole
from perdure.runtime.agent.spec import AgentSpec, Stage
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.durable.journal import SaveTask
from perdure.runtime.models.model import Model
from perdure.runtime.output.contract import Validator
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.tasks import ledger
from perdure.runtime.tasks.board import Board, BoardPatch, Guidance
from perdure.runtime.tasks.effort import VERSION, Effort
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.tasks.spec import TaskSpec
from perdure.runtime.workspace.contents import WorkspaceFile

DEFAULT_CONTEXT_TOKENS = 64_000
MIN_CHARS = 60
"""No text in a prompt is abridged to less."""
BYTES_PER_TOKEN = 2
"""About half of what a token holds, which leaves room for the tools and the reply."""
_IMPARTIAL: tuple[Stage, ...] = ("verifier", "reflector")
_UNABRIDGED = ("goal", "criteria", "files_to_write", "guidance", "your_card", "evidence")


@dataclass(frozen=True)
class TaskScope:
    """A task's part in its execution. By default it is all there is."""

    prefix: str = ""
    """Of its journal entries. A task that has one takes no guidance, and shows no board."""
    answer_step: str = "answer"
    """The step under which every round's final response streams."""
    is_answer: bool = True
    hooks: Sequence[AgentHook] = ()
    """For each of its agents."""
    make_worker_hooks: Callable[[Sequence[AgentHook]], Sequence[AgentHook]] = lambda hooks: ()
    """From a worker's hooks to further ones, such as for its delegates."""


class TaskState:
    """A running task: its spec, its board, and the means to run its stages."""

    def __init__(
        self,
        context: ExecutionContext,
        spec: TaskSpec,
        effort: Effort,
        board: Board,
        scope: TaskScope,
    ) -> None:
        self.scope = scope
        self.context = context
        self.spec = spec
        self.effort = effort
        self.board = board
        self.run = context.run
        self.journal = context.run.journal
        self.pending_writes: dict[str, str] = {}
        """Writes that are not in the ledger yet, each with the card that is making it."""
        self.loop: AgentHook | None = None
        """For a `loop`: its worker, which goes on from round to round."""

    @property
    def is_current(self) -> bool:
        """Whether it takes this release's steps, and not those of the one that started it."""
        return self.effort.version == VERSION

    def change(self, **changes: Json) -> None:
        """Patch the board, and journal and emit the patch."""
        patch = BoardPatch(base_revision=self.board.revision, **changes)
        self.board.apply(patch)
        name = f"{self.scope.prefix}board/{self.board.revision}"
        self.journal.record(name, patch.model_dump(exclude_defaults=True))
        if not self.scope.prefix:
            self._show(patch)

    def _show(self, patch: BoardPatch) -> None:
        summary = self.board.summarize()
        if patch.phase or patch.criteria or patch.cards or patch.artifacts:
            self.journal.apply(SaveTask(codec.dumps(summary)))
        dumped = patch.model_dump(
            include={"cards", "criteria", "artifacts", "guidance", "obstacles", "checklist"}
        )
        changed = {name: value for name, value in dumped.items() if value}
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
        """Put the guidance that has come on the board."""
        if self.scope.prefix:
            return
        await self.run.fetch_mail()
        while message := self.run.take(GUIDANCE_TOPIC):
            self.change(guidance=[Guidance(**message.body)])

    def measure_room(self, stage: Stage) -> int:
        """Return how much text that stage's prompt may hold."""
        models = self.context.catalog.models(self.spec.model_for(stage))
        return find_smallest_window(models) * BYTES_PER_TOKEN

    @property
    def max_verified_chars(self) -> int:
        """How much of a file or a response is kept for the verifier."""
        return max(ledger.MAX_BODY_CHARS, self.measure_room("verifier") // 2)

    def format_evidence(self, stage: Stage, evidence: Sequence[Evidence]) -> list[Json]:
        """Lay the evidence out so that it fills at most half of that stage's prompt."""
        sample = "".join(each.body[:500] for each in evidence) or " "
        bytes_per_char = len(codec.encode(sample)) / len(sample)
        return ledger.format_for_prompt(
            evidence, int(self.measure_room(stage) / 2 / bytes_per_char)
        )

    def build_brief(self) -> dict[str, Json]:
        """Return what every stage is told of the task."""
        board = self.board
        spec = self.spec
        fields = {
            "goal": spec.goal,
            "criteria": {criterion.id: criterion.text for criterion in board.criteria.values()},
            "files_to_write": spec.deliverables,
            "guidance": [guidance.text for guidance in board.guidance],
        }
        return {name: value for name, value in fields.items() if value}

    async def ask(
        self,
        name: str,
        stage: Stage,
        instruct: str,
        stage_input: Mapping[str, Json],
        schema: Json,
        *,
        check: Validator | None = None,
        asked: Json = None,
        attached: Sequence[TextFile] = (),
    ) -> Json:
        """Run an agent with no actions under that journal name, and return its data.

        The reply must fit `schema`. The model is shown `asked`, which may be narrower.
        """
        checks = {"the host": check} if check else {}
        role = self.make_role(name, stage)
        role = replace(role, validators=checks, asked_schema=asked, attached=attached)
        output = self.make_output(schema, list(checks))
        return (await self.perform(role, instruct, stage_input, output)).data

    def make_role(self, name: str, stage: Stage) -> AgentRole:
        name = self.scope.prefix + name
        return AgentRole(prefix=f"{name}/", step=name, answer=False, stage=stage)

    def make_output(self, schema: Json, validators: Sequence[str] = ()) -> OutputSpec:
        rules = {"validators": list(validators), "max_retries": self.effort.repairs}
        return OutputSpec.model_validate({"schema": schema} | rules)

    async def perform(
        self,
        role: AgentRole,
        instruct: str,
        stage_input: Mapping[str, Json],
        output: OutputSpec | None,
    ) -> Outcome:
        """Run the agent of a stage that has no actions. Raises a Failure."""
        try:
            return await self.make_agent(role, instruct, stage_input, output).run()
        except LimitExceeded as failure:
            if failure.limit != "max_turns":
                raise
            raise OutputInvalid("The model kept calling actions, and gave no answer.") from None

    def make_agent(
        self,
        role: AgentRole,
        instruct: str,
        stage_input: Mapping[str, Json],
        output: OutputSpec | None,
        actions: Sequence[str] = (),
    ) -> Agent:
        """Make one stage's agent, with its input cut to fit."""
        context = self.context
        job = {name: value for name, value in stage_input.items() if value}
        model_written = {name: job[name] for name in job if name not in _UNABRIDGED}
        job |= abridge(model_written, self.measure_room(role.stage) // 4)
        own = {"input": job, "output": output, "actions": list(actions), "retrieve": None}
        if role.stage in _IMPARTIAL:  # they get nothing that could talk them into a verdict
            spec = AgentSpec(
                model=self.spec.model_for(role.stage), instruct=instruct, input=job, output=output
            )
            context = replace(context, prompt=PromptContext())
        else:
            own_instructions = (
                [] if self.spec.instruct is None else [codec.as_text(self.spec.instruct)]
            )
            own["input"] = job | ({} if self.spec.input is None else {"input": self.spec.input})
            spec = self.spec.model_copy(
                update=own | {"instruct": "\n\n".join([*own_instructions, instruct])}
            )
        hooks = [*role.hooks, *self.scope.hooks]
        if actions and role.stage == "executor":
            hooks += self.scope.make_worker_hooks(hooks)
        role = replace(role, hooks=hooks, default_window=DEFAULT_CONTEXT_TOKENS)
        return Agent(context, spec, role)

    async def list_own_files(self, name: str) -> list[str]:
        """List the ledger's files that its workers wrote, which must not pass for sources."""
        evidence = self.board.evidence
        workspace = self.context.workspace
        reported = {each.copy_of for each in evidence if each.kind == "readback"}

        async def is_own(path: str) -> bool:
            try:
                file, _ = await retry_on_outage(partial(workspace.read, path, 0))
            except NotFound:
                return True  # its readback will say that it is gone
            return self.wrote(file) and "execution" not in file.scope  # as artifacts have

        async def find() -> Json:
            paths = dict.fromkeys(each.copy_of for each in evidence if each.copy_of)
            return [path for path in paths if path in reported or await is_own(path)]

        return list(await self.run.step(self.scope.prefix + name, find))

    async def read_back(
        self, name: str, paths: Sequence[str]
    ) -> list[tuple[Deliverable, Evidence]]:
        """Read the files as they are stored, whatever a model says of them."""

        async def read() -> Json:
            found = [await retry_on_outage(partial(self._read_file, path)) for path in paths]
            return [[part.model_dump() for part in pair] for pair in found]

        pairs = await self.run.step(self.scope.prefix + name, read) if paths else []
        return [(Deliverable(**file), Evidence(**evidence)) for file, evidence in pairs]

    async def _read_file(self, path: str) -> tuple[Deliverable, Evidence]:
        workspace = self.context.workspace
        digest = hashlib.sha256()
        size = 0
        entry = partial(
            ledger.build_evidence, kind="readback", title=path, names=[path], copy_of=path
        )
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
        state = "written" if self.wrote(file) else "untouched"
        if not text.strip():
            state = "empty"
        found = Deliverable.model_validate(
            {"path": path, "status": state, "bytes": size, "sha256": digest.hexdigest()}
        )
        return found, entry(text, self.max_verified_chars, sha256=found.sha256)

    def wrote(self, file: WorkspaceFile) -> bool:
        """Tell whether the file's latest version is this task's own work."""
        source = file.source if isinstance(file.source, dict) else {}
        is_own = source.get("execution") == self.journal.execution_id
        return is_own or source.get("action_call") in self.context.inherited_calls


def find_smallest_window(models: Sequence[Model]) -> int:
    """Return the window that holds for a model and all its fallbacks."""
    return min(model.context_tokens or DEFAULT_CONTEXT_TOKENS for model in models)


def abridge(value: Json, room: int) -> Json:
    """Cut a value's longest texts, until it takes no more than so many bytes."""
    max_chars = room
    while len(codec.encode(value)) > room and max_chars > MIN_CHARS:
        max_chars = max(MIN_CHARS, max_chars * 3 // 4)
        value = _cut(value, max_chars)
    return value


def _cut(value: Json, max_chars: int) -> Json:
    if isinstance(value, dict):
        return {key: _cut(child, max_chars) for key, child in value.items()}
    if isinstance(value, list):
        return [_cut(child, max_chars) for child in value]
    return (
        f"{value[: max_chars - 1]}…" if isinstance(value, str) and len(value) > max_chars else value
    )
