"""Real Postgres, Redis and Perdure processes, around a scripted model and scripted actions."""

import socket
import time
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def until(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(0.02)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def of_type(events, name):
    return [event for event in events if event["type"] == name]


def text_of(events):
    """What a client shows: each step's deltas since that step's last reset."""
    steps = defaultdict(str)
    for event in events:
        if event["type"] == "text.delta":
            steps[event["step"]] += event["delta"]
        elif event["type"] == "stream.reset":
            steps[event["step"]] = ""
    return "".join(steps.values())


def fields_of(events):
    """The top-level fields that a client holds at the end."""
    fields = {}
    for event in events:
        if event["type"] == "stream.reset":
            fields = {}
        elif event["type"] == "field.done" and len(event["segments"]) == 1:
            fields[event["path"]] = event["value"]
    return fields


def assert_gapless(events):
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
