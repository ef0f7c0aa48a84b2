"""The fixed limits on a flow. `max_steps` and `max_signals` are among an execution's own."""

MAX_DEFINED_STEPS = 5000
MAX_TASKS = 1000
MAX_CONCURRENCY = 1000
MAX_NESTING = 16
"""Of steps within a definition, and of sub-flows at run time."""
MAX_NAME_LENGTH = 1500
MAX_ITEMS = 100_000
MAX_BRANCHES = 20_000
MAX_STATE_BYTES = 8 << 20
MAX_VALUE_BYTES = 16 << 20
MAX_SNAPSHOT_BYTES = 64 << 20
MAX_PUBLISHED_BYTES = 128 << 20
"""Of all that a flow's expressions put in its events: values, signals' names, and messages."""
MAX_SHOWN_OUTPUT_BYTES = 128 << 20
"""Past it, `step.finished` no longer carries the step's output."""
MAX_UNREAD_SIGNALS = 5000
MAX_UNREAD_SIGNAL_BYTES = 32 << 20
