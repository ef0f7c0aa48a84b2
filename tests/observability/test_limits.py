import threading

import pytest

from perdure.core.events import TextDelta
from perdure.core.trace import Trace, is_traceparent
from perdure.engine.store.event_log import encode_numbered
from perdure.observability import hooks
from perdure.observability.metrics import MAX_LABEL_VALUES, OTHER, BoundedLabel
from perdure.plugins import Plugin


async def test_a_slow_hook_loses_what_its_queue_cannot_hold_and_no_other_hook_does(monkeypatch):
    monkeypatch.setattr(hooks, "MAX_QUEUED_BYTES", 2500)
    plugin, gate, turn = Plugin(), threading.Event(), threading.Semaphore(0)
    slow, quick, dropped = [], [], []
    plugin.on_event("text.*", name="slow")(lambda e: (gate.wait(), slow.append(e["id"])))
    plugin.on_event("text.*", name="quick")(lambda e: (quick.append(e["id"]), turn.release()))
    running = hooks.Hooks(plugin.event_hooks, dropped.append)
    for event in encode_numbered("ex_1", 0, [TextDelta(delta="x" * 900) for _ in range(5)]):
        running.observe("ex_1", [event])
        assert turn.acquire(timeout=30)
    gate.set()
    await running.close()
    assert (slow, quick, dropped) == ([1, 2, 3], [1, 2, 3, 4, 5], ["hook:slow"] * 2)


def test_a_hook_on_no_known_event_is_refused():
    with pytest.raises(ValueError, match=r"Did you mean 'inbox\.opened'"):
        Plugin().on_event("inbox.open")


def test_a_label_takes_only_so_many_values():
    label = BoundedLabel()
    values = {label(str(n)) for n in range(3 * MAX_LABEL_VALUES)}
    assert (len(values), label("0"), label("new")) == (MAX_LABEL_VALUES + 1, "0", OTHER)


@pytest.mark.parametrize(("flags", "exporting"), [("01", False), ("00", True)])
def test_without_spans_of_our_own_actions_get_the_callers_traceparent(flags, exporting):
    header = f"00-{'a' * 32}-{'b' * 16}-{flags}"
    assert Trace.of("ex_1", header, exporting).header("call") == header


@pytest.mark.parametrize("header", ["x", f"00-{'0' * 32}-{'b' * 16}-01", f"00-{'a' * 32}-b-01"])
def test_a_malformed_traceparent_is_ignored(header):
    assert not is_traceparent(header)
    assert Trace.of("ex_1", header, exporting=False) is None
