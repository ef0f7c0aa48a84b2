"""Declared output: reading it as it streams, and judging it. Start at `contract.py`."""
