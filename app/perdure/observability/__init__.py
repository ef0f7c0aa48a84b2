"""Metrics, logs, traces and hooks. Start at `metrics.py`.

Each observes the events that this process has committed, so the runtime knows none of them, and a
replay is never counted twice. An observer is called on the event loop and must return at once.
"""
