"""Use cases, one transaction each. `services.py` gathers them; `executions.py` is the main one."""
