"""Asking a model: attempts, fallback and the budget. Start at `ask.py`."""
