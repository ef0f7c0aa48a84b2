"""The vocabulary that every layer shares. Start at `events.py` and `records.py`."""
