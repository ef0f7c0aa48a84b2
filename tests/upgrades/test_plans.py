"""A stored plan means what it meant when it was stored."""

import json
import re
from typing import get_args

import pytest
from pydantic import BaseModel, ValidationError

from perdure.core.models import StrictModel
from perdure.runtime import plan_defaults, stored
from perdure.runtime.plan import Plan
from tests.upgrades.test_dumps import DUMPS


def encoded(request, **more):
    return json.dumps({"version": 1, "request": request, "actions": {}} | more)


def models_in(annotation, found):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation not in found:
            found.add(annotation)
            for field in annotation.model_fields.values():
                models_in(field.annotation, found)
    elif isinstance(annotation, dict):  # a core schema, in which every reference is resolved
        for part in annotation.values():
            models_in(part, found)
    else:
        for part in annotation if isinstance(annotation, list | tuple) else get_args(annotation):
            models_in(part, found)
    return found


def test_todays_defaults_are_those_of_the_version_that_plans_are_stored_in():
    """List a new field in `plan_defaults.py`. Its docstring says how to change a default."""
    defaults = {}
    for model in models_in(Plan.__pydantic_core_schema__, set()) - {Plan}:
        for name, field in model.model_fields.items():
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            if default not in (None, "", [], {}):
                written = default.written() if isinstance(default, StrictModel) else default
                defaults[stored.name_field(model, name)] = written
    assert defaults == plan_defaults.VERSION_1


def test_what_a_plan_leaves_out_has_the_default_of_its_own_time():
    former = {
        "Limits.max_turns": 7,
        "ForEachStep.concurrency": 2,
        "ExecutionSpec.on_busy": "reject",
    }
    read = stored.build_reader(Plan, plan_defaults.VERSION_1 | former)
    each = {"for_each": [1], "steps": [{"sleep": 1}]}
    flow = {"triggers": [{"when": "start", "steps": [each]}]}
    plan = read(json.loads(text := encoded({"flow": flow})))
    assert (plan.request.limits.max_turns, plan.request.on_busy) == (7, "reject")
    assert plan.request.flow.triggers[0].steps[0].concurrency == 2
    assert json.loads(plan.encode()) == json.loads(text)


@pytest.mark.parametrize(
    "request_",
    [
        {"goal": "x" * 30_000},
        {"limits": {"max_turns": 2**40}},
        {"options": {"n": 2}},
        {"policy": [[{"actions": ["no such*"], "verdict": "deny"}]]},
        {"flow": {"triggers": [{"when": "Start", "steps": [{"sleep": "{{ ( }}"}]}]}},
    ],
    ids=["length", "bound", "option", "pattern", "flow"],
)
def test_a_plan_that_todays_checks_would_refuse_is_still_read(request_):
    with pytest.raises(ValidationError):
        Plan.model_validate_json(encoded(request_))
    assert json.loads(Plan.decode(encoded(request_)).encode())["request"] == request_


@pytest.mark.parametrize(
    "text",
    [
        encoded({}, version=2),
        encoded({}, novelty=1),
        encoded({"novelty": 1}),
        encoded({"limits": {"novelty": 1}}),
        encoded({"strategy": "novel"}),
        encoded({"flow": {"triggers": [{"when": "start", "steps": [{"novelty": 1}]}]}}),
    ],
)
def test_a_plan_with_anything_new_is_not_read(text):
    with pytest.raises(ValidationError):
        Plan.decode(text)


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_each_released_plan_is_read_as_a_request_would_be(dump):
    plans = re.findall(r"""'(\{"version":1,"request":(?:[^']|'')*)'""", dump.read_text())
    assert len(plans) >= 5
    for text in (plan.replace("''", "'") for plan in plans):
        assert Plan.decode(text) == Plan.model_validate(json.loads(text))
