"""HTTP: one router per resource. Start at `app.py`, then `executions.py`."""
