"""Growing small samples into large inputs, and judging what an input may cost.

Memory is always judged. CPU time is judged only by `make fuzz`, since a test must not be timed.
"""

import copy
import os
import re
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

JUDGES_TIME = bool(os.environ.get("PERDURE_FUZZ_SECONDS"))
MEGABYTE = 1 << 20


class Allowance(NamedTuple):
    """What any input may cost, and what each of its megabytes may cost on top."""

    seconds: float
    seconds_per_megabyte: float
    megabytes: float
    megabytes_per_megabyte: float

    def check_time(self, size, seconds):
        allowed = self.seconds + self.seconds_per_megabyte * size / MEGABYTE
        assert seconds <= allowed, f"{size} bytes took {seconds:.2f} s of CPU, over {allowed:.2f}"

    def check_memory(self, size, used):
        allowed = self.megabytes * MEGABYTE + self.megabytes_per_megabyte * size
        assert used <= allowed, f"{size} bytes took {used >> 20} MB, over {int(allowed) >> 20}"


PARSER = Allowance(seconds=0.25, seconds_per_megabyte=60, megabytes=4, megabytes_per_megabyte=600)
REQUEST = Allowance(seconds=1, seconds_per_megabyte=10, megabytes=100, megabytes_per_megabyte=150)


def check_function(function, size):
    """Fail if calling the function costs more than a parser may for an input of that size."""
    if JUDGES_TIME:
        began = time.process_time()
        function()
        PARSER.check_time(size, time.process_time() - began)
    tracemalloc.start()
    try:
        function()
        PARSER.check_memory(size, tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


@contextmanager
def check_process(pid, size):
    """Fail if that process spends more within the block than a request of that size may."""
    folder = Path(f"/proc/{pid}")

    def memory(name):
        return int(re.search(rf"{name}:\s*(\d+)", (folder / "status").read_text())[1]) << 10

    def seconds():
        user, system = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    (folder / "clear_refs").write_text("5")  # which resets the peak
    resident, began = memory("VmRSS"), seconds()
    yield
    REQUEST.check_memory(size, memory("VmHWM") - resident)
    if JUDGES_TIME:
        REQUEST.check_time(size, seconds() - began)


def grow_text(text, rng, size):
    """Repeat one or two short runs of the text until it has about that size."""
    for _ in range(runs := rng.choice([1, 1, 2])):
        start = rng.randrange(len(text) + 1)
        run = text[start : start + rng.choice([1, 1, 2, 3, 8, 30])] or " "
        text = text[:start] + run * (size // runs // len(run)) + text[start:]
    return text


def grow_value(value, rng, size):
    """Make one part of a JSON value long, wide or deep."""
    value = copy.deepcopy(value)
    parent, key = rng.choice(list(_slots(value)))
    part = parent[key]
    times = max(size // len(repr(part)), 1)
    if isinstance(part, str):
        parent[key] = grow_text(part, rng, size)
    elif isinstance(part, dict | list) and part and rng.random() < 0.3:
        parent[key] = _nest(part, rng)
    elif isinstance(part, list):
        parent[key] = part * times
    elif isinstance(part, dict):
        parent[key] = part | {f"{name}{n}": part[name] for n in range(times) for name in part}
    else:
        parent[key] = rng.choice([10**9, 10**400, [part] * times])
    return value


def _nest(part, rng):
    """Put a value in place of one of its own parts, again and again."""
    choice = rng.randrange(len(list(_slots(part))))
    nested = part
    for _ in range(rng.choice([6, 14, 30])):
        outer = copy.deepcopy(part)
        parent, key = list(_slots(outer))[choice]
        parent[key] = nested
        nested = outer
    return nested


def _slots(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(part, dict | list):
            yield from _slots(part)
