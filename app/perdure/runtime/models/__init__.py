"""Asking a model: attempts, fallback, outages and the budget. Start at `ask.py`."""
