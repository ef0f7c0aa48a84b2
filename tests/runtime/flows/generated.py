"""Random flows whose final state and writes do not depend on the order in which branches run."""

import itertools
import random

from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, on

PICK = {"input": "pick", "output": {"fields": {"items": ["int"]}}}
SIGNAL = "outside"


class Generator:
    def __init__(self, seed):
        self._random, self._numbers = random.Random(seed), itertools.count(1)
        self._kinds, self._triggers = [], []

    def flow(self, depth=2):

        steps = [*self._step(depth), *self._step(depth), *self._step(depth)]

        return flow(*steps, also=self._triggers)

    def _step(self, depth):
        """Steps of one kind. Kinds are drawn without replacement, so a few flows use them all."""
        if not depth:
            return self._pay()
        if not self._kinds:
            self._kinds = [name for name in dir(self) if name.startswith("_with_")]
            self._random.shuffle(self._kinds)
        return getattr(self, self._kinds.pop())(lambda: self._step(depth - 1), next(self._numbers))

    def _pay(self):
        number = next(self._numbers)
        return [charge(number), self._add(number, "value.with.amount")]

    def _add(self, number, what="1"):
        return keep(f"n{number}", f"{{{{ state.n{number} | default(0) + {what} }}}}")

    def _with_for_each(self, inner, number):
        return [{"for_each": [1, 2], "concurrency": self._random.choice([1, 2]), "steps": inner()}]

    def _with_batch(self, inner, number):
        return [{"batch": {"a": inner(), "b": [lookup("b"), self._add(number)]}}]

    def _with_match(self, inner, number):
        return [{"match": number % 2, "cases": {"0": inner()}, "else": self._pay()}]

    def _with_dag(self, inner, number):
        last = {"id": "b", "depends_on": ["a"], "if": "{{ deps.a.done }}", "then": inner()}
        return [{"dag": {"tasks": [lookup("a", id="a"), last]}}]

    def _with_sub_flow(self, inner, number):
        back = {f"sub{number}": "{{ value }}"}
        return [{"flow": flow(*self._pay(), {"sleep": 0.01}), "write_back": back}]

    def _with_join(self, inner, number):
        left, right = f"left{number}", f"right{number}"
        self._triggers += [
            on({"all": [left, right]}, *inner()),
            on(left, lookup("r"), {"emit": right}),
        ]
        return [{"emit": left}]

    def _with_approval(self, inner, number):
        gated = {"action": "refund", "arguments": {"amount": number}, "timeout": 600}
        return [APPROVAL, gated, self._add(number)]

    def _with_signal(self, inner, number):
        return [{"wait": {"signal": SIGNAL, "timeout": 600}}, self._add(number, "value")]

    def _with_error_branch(self, inner, number):
        return [
            {"action": "refuse", "retry": {"max_attempts": 2, "backoff": 0}, "on_error": inner()}
        ]

    def _with_field_trigger(self, inner, number):
        each = [self._add(number, "value"), lookup("{{ value }}!"), *self._pay()]
        self._triggers.append(on({"field": f"pick{number}.items[*]"}, *each))
        return [{"id": f"pick{number}", "agent": PICK}]
