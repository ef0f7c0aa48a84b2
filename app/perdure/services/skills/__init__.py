"""Skills: those of the configuration's sources, and those that a tenant installs.

Start at `skills.py`, which the routes and the planner use. `library.py` serves a running execution.
"""
