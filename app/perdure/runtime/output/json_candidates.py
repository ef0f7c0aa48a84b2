"""Telling a reply's attempts at the answer from the brackets of its prose."""

import re
from dataclasses import dataclass

from perdure.runtime.output.fields import ParsedAnswer

_MARGIN = " \t\r\ufeff`*."
_OPEN_FENCE = re.compile(r"```([\w-]*)\Z")


@dataclass(frozen=True)
class Candidate:
    """A bracketed value in a reply, with what stands around it."""

    parsed: ParsedAnswer
    before: str
    after: str
    """The prose on each side, as far as the next candidate. The reply's ends count as newlines."""
    is_expected: bool
    """Whether the schema allows what its first bracket opens."""
    has_syntax: bool
    """Whether it has a quote or a key, as `{braces}` and `[a link]` do not."""


class Candidates:
    """A reply's candidates, sorted into attempts and asides in the order written."""

    def __init__(self) -> None:
        self.attempts: list[ParsedAnswer] = []
        self._aside: Candidate | None = None
        self._fences = 0
        self._has_fenced = False

    @property
    def parsed_answers(self) -> list[ParsedAnswer]:
        """The attempts, or with none, the likeliest aside, to say what was wrong."""
        if self.attempts:
            return self.attempts
        if self._aside is None:
            return [ParsedAnswer(problem="The answer holds no JSON.")]
        if self._aside.parsed.problem or self._aside.parsed.extras:
            return [self._aside.parsed]
        return [ParsedAnswer(problem="The answer holds no JSON apart from its prose.")]

    def add(self, candidate: Candidate) -> None:
        self._fences += candidate.before.count("```")
        fence = _OPEN_FENCE.search(candidate.before.rstrip()[-40:])
        is_fenced = bool(fence and (fence[1] or self._fences % 2))
        if is_fenced and (candidate.is_expected or candidate.has_syntax):
            if not self._has_fenced:  # what led up to the first fenced value only introduced it
                self.attempts = []
                self._has_fenced = True
            self.attempts.append(candidate.parsed)
        elif _is_attempt(candidate):
            self.attempts.append(candidate.parsed)
        elif self._aside is None or candidate.has_syntax > self._aside.has_syntax:
            self._aside = candidate


def _is_attempt(candidate: Candidate) -> bool:
    parsed = candidate.parsed
    lead = candidate.before.rstrip(_MARGIN)[-1:]
    ends_a_line = candidate.after.lstrip(_MARGIN).startswith("\n")
    stands_alone = lead == "\n" and ends_a_line
    if parsed.problem:
        return candidate.has_syntax and (candidate.is_expected or stands_alone)
    if parsed.data == {}:
        return stands_alone and not parsed.extras
    if isinstance(parsed.data, list) and all(type(item) is int for item in parsed.data):
        # In prose, `[1]` and `[2, 3]` are citations and `[ ]` is a checkbox.
        return stands_alone or (lead == ":" and ends_a_line and len(parsed.data) > 1)
    return True
