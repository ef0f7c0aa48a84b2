"""The promise that output is what was declared."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputInvalid
from perdure.core.expressions.evaluation import ExpressionFailed, evaluate
from perdure.core.paths import parse_path, select
from perdure.core.records import Outcome
from perdure.core.schemas import validation
from perdure.core.schemas.nullable import expand_nullable
from perdure.core.schemas.violations import MAX_VIOLATIONS
from perdure.runtime.output.fields import OutputReader, ParsedAnswer
from perdure.runtime.output.formats import FORMATS, choose_format
from perdure.runtime.output.shape import Shape
from perdure.runtime.output.spec import ActionCheck, Check, OutputSpec

Validator = Callable[[Json], Awaitable[str | None]]
"""A function that returns what is wrong with the data, or None."""


@dataclass(frozen=True)
class OutputVerdict:
    """An answer's data, and the rules that it breaks."""

    parsed: ParsedAnswer
    violations: list[str]


class OutputContract:
    """A declared output: how to ask for it, read it and judge it."""

    def __init__(self, spec: OutputSpec, validators: Mapping[str, Validator]) -> None:
        self.spec = spec
        self.schema = expand_nullable(spec.as_schema(for_checking=False))
        self._checked = spec.as_schema(for_checking=True)
        self._shape = Shape.of(self.schema)
        self._validators = validators
        self.format = choose_format(self._shape) if spec.format == "auto" else spec.format

    def instructions(self) -> str:
        """Return the prompt's section that asks for this output."""
        lines = [FORMATS[self.format].instructions(self._shape), codec.dumps(self.schema)]
        if self.spec.ensure:
            lines.append(f"These must not be missing or empty: {', '.join(self.spec.ensure)}.")
        return "\n".join(lines)

    def reader(self) -> OutputReader:
        """Make a reader for one reply."""
        return FORMATS[self.format].reader(self._shape)

    def fall_back(self) -> bool:
        """Switch `auto` to JSON after an unreadable answer, and tell whether that happened."""
        if self.spec.format != "auto" or self.format == "json":
            return False
        self.format = "json"
        return True

    async def judge(self, parsed_answers: Sequence[ParsedAnswer]) -> OutputVerdict:
        """Judge the values in a reply.

        The last must fit the schema, and no different one may, since either could be a draft.
        """
        *earlier, last = parsed_answers
        if violations := self._check_answer(last):
            return OutputVerdict(last, violations)
        fitting = [*(parsed for parsed in earlier if not self._check_answer(parsed)), last]
        if any(parsed.data != last.data for parsed in fitting):
            return OutputVerdict(
                last, ["The answer holds several different values; give only one."]
            )
        return OutputVerdict(fitting[0], await self._check_rules(last.data))

    async def judge_value(self, value: Json) -> OutputVerdict:
        """Judge data that no model wrote."""
        extras: list[str] = []
        parsed = ParsedAnswer(self._shape.drop_undeclared(value, "", extras), extras=extras)
        return OutputVerdict(
            parsed, self._check_schema(parsed) or await self._check_rules(parsed.data)
        )

    def _check_answer(self, parsed: ParsedAnswer) -> list[str]:
        violations = self._check_schema(parsed)
        if not violations and parsed.data == {} and parsed.extras and self._shape.fields:
            return [f"The answer has {parsed.extras[0]!r}, but none of the declared fields."]
        return violations

    def _check_schema(self, parsed: ParsedAnswer) -> list[str]:
        if parsed.problem:
            return [parsed.problem]
        violations = validation.find_violations(self._checked, parsed.data)
        if self.spec.extra == "forbid":
            extras = parsed.extras[:MAX_VIOLATIONS]
            violations += [f"{path}: is not a declared field" for path in extras]
        return violations

    async def _check_rules(self, data: Json) -> list[str]:
        violations = [
            f"{path}: must hold a meaningful value"
            for path in self.spec.ensure
            if not _is_filled(data, parse_path(path))
        ]
        for rule in self.spec.validators if not violations else ():
            if isinstance(rule, ActionCheck):
                continue  # the agent calls it, as a step of its own
            if isinstance(rule, Check):
                violation = _check(rule, data)
            elif rule in self._validators:
                violation = await self._validators[rule](data)
            else:
                raise OutputInvalid(f"The validator {rule!r} is no longer available.")
            if violation:
                violations.append(violation)
        return violations


def _check(rule: Check, data: Json) -> str | None:
    try:
        passed = evaluate(rule.check, {"data": data})
    except ExpressionFailed as failure:
        return f"{rule.message} ({failure})" if rule.message else str(failure)
    return None if passed else rule.message or f"This must hold: {rule.check}"


def _is_filled(value: Json, pattern: Sequence[str | int]) -> bool:
    """Tell whether each value at the path is meaningful.

    Null, blank text and empty containers are not meaningful; 0 and false are.
    """
    if not pattern:
        return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})
    found = [child for _, child in select(value, pattern[:1])]
    return bool(found) and all(_is_filled(child, pattern[1:]) for child in found)


async def check_result(
    output: OutputSpec | None, validators: Mapping[str, Validator], text: str | None, result: Json
) -> Outcome:
    """Make the outcome of a flow or a workflow. Its result is private unless it is declared."""
    if not (output and output.is_data):
        return Outcome(text=text, data=result, data_is_private=True)
    verdict = await OutputContract(output, validators).judge_value(result)
    if verdict.violations:
        raise OutputInvalid(f"The result was rejected: {'; '.join(verdict.violations)}")
    return Outcome(text=text, data=verdict.parsed.data)
