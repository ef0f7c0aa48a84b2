"""Workflows: ordinary async functions that survive a crash.

The function runs on an event loop of its own (`loop.py`), which does no I/O. Whatever it awaits of
`ctx` (`context.py`) becomes a command (`commands.py`). The driver (`driver.py`) carries each one
out as a durable step (`operations.py`), and journals the order in which their results came. Giving
the function those results again, in that order, rebuilds its state on any worker.
"""
