"""An agent's skills: their cards, then their instructions and actions, then their files.

Journal entries. UNDER is `PREFIX/skills`, or `TURN/skills` for a skill that the model chose:

    UNDER                       that the cards, or a turn's readings, were announced
    UNDER/NAME/body             a required skill's instructions
    UNDER/NAME/kit              the specs of its scripts, shell and connectors
    UNDER/NAME/connect/N        the action call that lists its Nth MCP server's tools
    UNDER/NAME/mounted          that its actions were announced
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure
from perdure.core.events import Event, SkillDisclosed, SkillMounted, SkillOffered, SkillWithheld
from perdure.core.messages import Message
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import Action, ActionSpec, GrantedAction, ResourceUnavailable
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import ExecutionContext
from perdure.runtime.skills.reading import READ_SKILL, SkillReader, build_body
from perdure.runtime.skills.skill import PinnedSkill, SkillToolset

_CHOOSE = (
    f"If one of these skills fits the job, call {READ_SKILL} with its name before you start, and "
    "follow its instructions."
)


class SkillsHook(AgentHook):
    """The hook that tells an agent of its skills, and gives it their actions."""

    def __init__(
        self, context: ExecutionContext, spec: AgentSpec, prefix: str, *, may_act: bool
    ) -> None:
        """Set up the spec's skills. Unless they `may_act`, as for a planner, they are only read."""
        skills = context.skills
        self._context = context
        self._run = context.run
        self._library = skills.library
        self._spec = spec
        self._prefix = prefix
        self._may_act = may_act
        self._pins = {skills.pins[name].name: skills.pins[name] for name in spec.skills}
        self._in_use: set[str] = set()
        self._reader = SkillReader(self._pins, self._library, self._in_use, spec.max_skill_chars)

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        path_prefix = f"{self._prefix}skills"
        pins = self._pins.values()
        reader = self._grant(READ_SKILL, self._reader.action.spec, self._reader.action)
        if self._spec.skills_mode == "model_decision":
            toolset.offer(reader)
            await self._emit_once(path_prefix, [SkillOffered(**_identify(pin)) for pin in pins])
            cards = [{"name": pin.name, "description": pin.card.description} for pin in pins]
            return {"SKILLS": "\n".join([_CHOOSE, *map(codec.dumps, cards)])}
        sections = {}
        for pin in pins:
            step = f"{path_prefix}/{pin.name}/body"
            body = await self._run.step(step, partial(self._disclose_required, step, pin))
            parts = [body["instructions"]]
            if body["files"]:
                toolset.offer(reader)
                parts.append(f"Its files, for {READ_SKILL}: {codec.dumps(body['files'])}")
            parts += await self._mount(toolset, path_prefix, pin)
            sections[f"SKILL {pin.name}"] = "\n\n".join(parts)
        return sections

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        readings = [each for each in results if each.record.action == READ_SKILL]
        events = [event for each in readings if (event := self._build_read_event(each.record))]
        await self._emit_once(f"{step}/skills", events)
        disclosed = [event for event in events if isinstance(event, SkillDisclosed)]
        self._reader.settle(sum(event.chars for event in disclosed if event.path))
        notes = []
        for event in disclosed:
            if event.skill not in self._in_use:
                lines = await self._mount(toolset, f"{step}/skills", self._pins[event.skill])
                if lines:
                    notes.append("\n".join([f"[SKILL {event.skill}]", *lines]))
        return [Message(role="user", text="\n\n".join(notes))] if notes else []

    async def _disclose_required(self, step: str, pin: PinnedSkill) -> Json:
        try:
            body = build_body(await self._library.open(pin))
        except ResourceUnavailable as error:
            self._run.journal.emit(SkillWithheld(step=step, reason=str(error), **_identify(pin)))
            raise Failure(str(error), code="skill_unavailable") from None
        self._run.journal.emit(_build_disclosed_event(step, pin, body))
        return body

    def _build_read_event(self, record: ActionRecord) -> Event | None:
        arguments = record.arguments if isinstance(record.arguments, dict) else {}
        pin = self._pins.get(str(arguments.get("skill")))
        if pin is None:
            return None
        if record.error:
            path = arguments["path"] if isinstance(arguments.get("path"), str) else None
            reason = record.error.message
            return SkillWithheld(step=record.step, path=path, reason=reason, **_identify(pin))
        return _build_disclosed_event(record.step, pin, record.result)

    async def _mount(self, toolset: Toolset, path_prefix: str, pin: PinnedSkill) -> list[str]:
        """Offer a skill's actions, and return what the model should be told of them."""
        self._in_use.add(pin.name)
        if not self._may_act:
            return []
        step = f"{path_prefix}/{pin.name}"
        lacking = [name for name in pin.card.computes if not is_among(name, self._spec.actions)]
        skill_toolset = await self._build_toolset(pin, with_python=bool(lacking))
        pinned = await self._run.step(
            f"{step}/kit", partial(_dump_specs, skill_toolset), is_local=True
        )
        left_out = list(pinned["left_out"])
        granted = [
            self._grant(n, s, skill_toolset.actions.get(n)) for n, s in pinned["actions"].items()
        ]
        for number, (name, spec) in enumerate(pinned["connectors"].items(), 1):
            connector = self._grant(name, spec, skill_toolset.connectors.get(name))
            # A call like any other, so that policy and approval come before the server starts.
            record = await toolset.call(f"{step}/connect/{number}", connector)
            if record.error:
                left_out.append(f"{name}: {record.error.message}")
                continue
            for tool, listed in record.result.items():
                current = skill_toolset.tools[name](tool) if name in skill_toolset.tools else None
                granted.append(self._grant(tool, listed, current))
        for each in granted:
            toolset.offer(each)
        names = [each.name for each in granted]
        if names or left_out:
            mounted = SkillMounted(actions=names, left_out=left_out, **_identify(pin))
            await self._emit_once(f"{step}/mounted", [mounted])
        notes = {
            "It adds the actions {}.": names,
            "There is no action for {}. Work that out in code.": lacking,
            "Not available, so say so and do not make up results: {}": left_out,
        }
        return [note.format(", ".join(items)) for note, items in notes.items() if items]

    async def _build_toolset(self, pin: PinnedSkill, *, with_python: bool) -> SkillToolset:
        try:
            return await self._library.build_toolset(
                pin, auto_allow=self._spec.auto_allow, with_python=with_python
            )
        except ResourceUnavailable as error:
            return SkillToolset(left_out=[str(error)])

    def _grant(self, name: str, spec: ActionSpec | Json, current: Action | None) -> GrantedAction:
        pinned = ActionSpec.model_validate(spec)
        # A skill's actions face the same policies and hooks as any other of the execution's.
        return replace(
            self._context.actions[READ_ARTIFACT_NAME], name=name, pinned=pinned, current=current
        )

    async def _emit_once(self, step: str, events: Sequence[Event]) -> None:
        async def emit() -> None:
            for event in events:
                event.step = event.step or step
                self._run.journal.emit(event)

        if events:
            await self._run.step(step, emit, is_local=True)


async def _dump_specs(skill_toolset: SkillToolset) -> Json:
    return {
        "actions": {
            name: action.spec.model_dump() for name, action in skill_toolset.actions.items()
        },
        "connectors": {
            name: action.spec.model_dump() for name, action in skill_toolset.connectors.items()
        },
        "left_out": skill_toolset.left_out,
    }


def _identify(pin: PinnedSkill) -> dict[str, Json]:
    return {"skill": pin.name, "revision": pin.revision}


def _build_disclosed_event(step: str, pin: PinnedSkill, read: dict[str, Json]) -> SkillDisclosed:
    return SkillDisclosed(
        step=step,
        path=read.get("path"),
        chars=len(read["text" if "path" in read else "instructions"]),
        omitted_chars=read.get("omitted_chars", 0),
        unlisted_files=read.get("unlisted_files", 0),
        **_identify(pin),
    )
