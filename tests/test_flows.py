import pytest

from perdure import flows as f
from perdure.core.documents import read_document
from perdure.core.errors import Invalid
from perdure.runtime.flows.definition import KINDS, Flow, walk

WRITTEN = b"""
close: manual
triggers:
  - when: start
    steps:
      - {id: triage, agent: {agent: clerk, input: "{{ input }}"}, answer: true, timeout: 9}
      - for_each: "{{ value }}"
        concurrency: 2
        max_waiting: 5
        steps: [{action: lookup, arguments: {key: 1}, retry: {max_attempts: 2}, on_error: skip}]
      - if: "{{ value }}"
        then: [{emit: a}, {emit: b, value: null}]
        else: [{sleep: 1}, {fail: Late.}]
      - {match: 1, cases: [{equals: 1, then: [{publish: null}]}], mode: all}
      - batch: {a: [{set: {n: 1}}], b: [{append: {l: 1}}, {unset: [n]}]}
        on_error: [{call: print}]
      - {flow: other, capture: {n: 1}}
      - dag:
          tasks:
            - {id: a, wait: {kind: approval, prompt: Go on}}
            - {id: b, depends_on: [a], wait: {signal: s, timeout: 1, default: null}}
      - dag: {plan: model, actions: [lookup], instruct: Be brief.}
  - {when: {all: [a, b]}, steps: [{collect: pair, slot: a}]}
  - {when: {field: "triage.x"}, steps: []}
"""


def test_the_builder_gives_what_yaml_gives_for_every_kind_of_step():
    first = f.wait_for("approval", "Go on").with_id("a")
    built = (
        f.Flow(close="manual")
        .on_start(
            f.agent("clerk", input=f.expr("input"), answer=True).with_id("triage").timeout(9),
            f.for_each(
                f.expr("value"),
                f.action("lookup", key=1).retry(2).or_skip(),
                concurrency=2,
                max_waiting=5,
            ),
            f.if_(f.expr("value"), [f.emit("a"), f.emit("b", None)], [f.sleep(1), f.fail("Late.")]),
            f.match(1, {1: [f.publish(None)]}, mode="all"),
            f.batch({"a": [f.set_state(n=1)], "b": [f.append(l=1), f.unset("n")]}).on_error(
                f.call(print)
            ),
            f.subflow("other", capture={"n": 1}),
            f.dag(first, f.wait_for_signal("s", timeout=1, default=None).with_id("b").after(first)),
            f.planned_dag(["lookup"], instruct="Be brief."),
        )
        .on_all(["a", "b"], f.collect("pair", "a"))
        .on_field("triage.x")
    )
    assert built.definition() == read_document(WRITTEN)
    triggers = Flow(**built.definition()).triggers
    assert {step.kind for trigger in triggers for _, step in walk(trigger.steps, "")} == set(KINDS)


def test_a_mistake_is_found_when_it_is_built():
    with pytest.raises(Invalid, match=r"steps\[0\].if: write true"):
        f.Flow().on_start(f.if_("value > 1", [])).definition()
