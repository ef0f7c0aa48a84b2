"""Other people's protocols, each a thin adapter over the same executions. Start at `agents.py`."""
