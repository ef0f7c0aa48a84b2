"""Whether a call may run.

A policy is a list of rules, of which the first that matches decides. A call faces several policies:
its tenant's, its agent's and its request's. The strictest verdict wins, so none can loosen another.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perdure.core.authority import ApproversIfAny
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import ExpressionFailed, check_condition, evaluate
from perdure.core.models import StrictModel
from perdure.core.records import Effect
from perdure.runtime.actions import identity

Verdict = Literal["allow", "ask", "deny"]
STRICTNESS: tuple[Verdict, ...] = ("allow", "ask", "deny")
RULE_NAMES = ("arguments", *identity.NAMES)
"""What the expression of a policy or of an approval rule can read."""
_OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)


class Ruling(NamedTuple):
    """A policy's verdict on a call, and why."""

    verdict: Verdict
    reason: str | None = None


@dataclass(frozen=True)
class PolicyCall:
    """An action call, as a policy sees it."""

    action: str
    effect: Effect
    arguments: dict[str, Json]
    tenant: str
    agent: str | None
    """The stored agent that the execution was started with."""
    execution_id: str
    user: str | None = None
    context: Mapping[str, Json] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    def get_names(self) -> dict[str, Json]:
        """Return the values of the names that a rule's expression can read."""
        return {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in vars(self).items()
            if name in RULE_NAMES
        }


PolicyHook = Callable[[PolicyCall], Awaitable[Ruling]]


def _check_pattern(pattern: str) -> str:
    """Refuse a pattern that no action's name can match.

    A rule that can never match would let through what it was meant to stop.
    """
    if not re.fullmatch(r"[A-Za-z0-9_*?!\[\]-]+", pattern):
        raise ValueError(
            f"{pattern!r} can match no action: their names hold only letters, digits, _ and -"
        )
    return pattern


_Pattern = Annotated[str, Field(max_length=100), AfterValidator(_check_pattern)]


class Rule(StrictModel):
    """A verdict, and the calls that it applies to."""

    verdict: Verdict
    actions: Annotated[list[_Pattern], _OneOrMore] = Field(
        default=["*"], description="Names, which may hold `*`."
    )
    effects: Annotated[list[Effect], _OneOrMore] = ["read", "idempotent", "write"]  # noqa: RUF012
    when: Annotated[str, AfterValidator(lambda w: check_condition(w, RULE_NAMES))] | None = None
    reason: str | None = Field(None, description="Told to the model, or to whoever approves.")
    approvers: ApproversIfAny = None

    @model_validator(mode="after")
    def _check_approvers(self) -> Self:
        if self.approvers and self.verdict != "ask":
            raise ValueError("approvers go only with the verdict ask")
        return self

    def covers(self, action: str, effect: Effect) -> bool:
        """Tell whether the rule is about that action, whatever its arguments."""
        return effect in self.effects and any(fnmatchcase(action, each) for each in self.actions)

    def matches(self, call: PolicyCall) -> bool:
        """Tell whether the rule applies to the call, with its arguments."""
        if not self.covers(call.action, call.effect):
            return False
        try:
            return self.when is None or bool(evaluate(self.when, call.get_names()))
        except ExpressionFailed:
            return self.verdict != "allow"  # doubt never lets a call through


Policy = Sequence[Rule]


def _wrap_single_policy(given: Json) -> Json:
    is_one = isinstance(given, list) and given and not isinstance(given[0], list)
    return [given] if is_one else given


Policies = Annotated[
    list[Annotated[list[Rule], Field(max_length=200)]],
    Field(max_length=20),
    BeforeValidator(_wrap_single_policy, json_schema_input_type=list[Rule] | list[list[Rule]]),
]


def find_deciding_rules(call: PolicyCall, policies: Iterable[Policy]) -> list[Rule]:
    """Return the first rule of each policy that matches the call."""
    firsts = (next((rule for rule in policy if rule.matches(call)), None) for policy in policies)
    return [rule for rule in firsts if rule]


def pick_strictest(rulings: Iterable[Ruling]) -> Ruling:
    """Return the first of the strictest rulings, or `allow` if there is none."""
    return max(rulings, key=lambda r: STRICTNESS.index(r.verdict), default=Ruling("allow"))
