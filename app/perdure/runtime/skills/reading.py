"""`read_skill`: a skill's instructions, and then its files, as far as the budget goes."""

from collections.abc import Collection, Mapping

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.models import StrictModel, read_as
from perdure.core.schemas.validation import schema_for_model
from perdure.core.text import read_text
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    ActionSpec,
    CallContext,
    ResourceUnavailable,
)
from perdure.runtime.skills.skill import PinnedSkill, Skill, SkillLibrary

READ_SKILL = "read_skill"
PAGE_CHARS = 20_000
MAX_LISTED = 200
FETCH_SECONDS = 600


class _ReadSkill(StrictModel):
    skill: str
    path: str | None = Field(None, description="One of its files. By default, its instructions.")
    offset: int = Field(0, ge=0, description="In characters, within that file.")


_SPEC = ActionSpec(
    kind="built_in",
    description="Read a skill's instructions, or one of the files that they list.",
    parameters=schema_for_model(_ReadSkill),
    effect="read",
    timeout=FETCH_SECONDS,
    max_result_chars=None,
)


def build_body(skill: Skill) -> dict[str, Json]:
    """Return a skill's instructions, never cut, and the list of its files, which may be."""
    paths = sorted(skill.resources, key=lambda path: path.count("/"))
    return {
        "skill": skill.card.name,
        "instructions": skill.instructions,
        "files": paths[:MAX_LISTED],
        "unlisted_files": len(paths[MAX_LISTED:]),
    }


class SkillReader:
    """One agent's `read_skill` action, with what is left of its budget."""

    def __init__(
        self,
        pins: Mapping[str, PinnedSkill],
        library: SkillLibrary,
        in_use: Collection[str],
        chars: int,
    ) -> None:
        """Begin with a budget of `chars`. `pins` is by name, and `in_use` grows over time."""
        self._pins = pins
        self._library = library
        self._in_use = in_use
        self._chars_left = chars
        self._chars_left_after_turn = chars
        self.action = Action(_SPEC, self._read)

    def settle(self, chars: int) -> None:
        """Charge what a turn has read by its records, which are all that a replay has."""
        self._chars_left_after_turn = max(0, self._chars_left_after_turn - chars)
        self._chars_left = self._chars_left_after_turn

    async def _read(self, arguments: dict[str, Json], call: CallContext) -> Json:
        try:
            request = read_as(_ReadSkill, arguments)
            pin = self._pins.get(request.skill)
            if pin is None:
                raise ActionFailed(describe_unknown("skill", request.skill, self._pins))
            skill = await self._library.open(pin)
            path = (request.path or "").removeprefix("./")
            if path.lower() in ("", "skill.md"):
                return build_body(skill)
            if pin.name not in self._in_use:
                raise ActionFailed("Read the skill's instructions first, by giving no path.")
            if path not in skill.files:
                raise ActionFailed(describe_unknown("file", path, skill.resources))
            content = await self._library.read(pin, skill.files[path])
        except (Invalid, ResourceUnavailable) as error:
            raise ActionFailed(str(error)) from None
        return {"skill": pin.name, "path": path} | self._take_page(content, request.offset)

    def _take_page(self, content: bytes, offset: int) -> dict[str, Json]:
        found = read_text(content)
        if found is None:
            raise ActionFailed("That file is not text. The skill's scripts can read it.")
        if not self._chars_left:
            raise ActionFailed("The budget for skills' files (max_skill_chars) is spent.")
        text = found.text[offset : offset + min(PAGE_CHARS, self._chars_left)]
        self._chars_left -= len(text)
        rest = max(0, len(found.text) - offset - len(text))
        return {
            "text": text,
            "omitted_chars": rest,
            "next_offset": offset + len(text) if rest and self._chars_left else None,
        }
