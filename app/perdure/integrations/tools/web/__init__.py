"""`browse` and `search`. Start at `browse.py`."""
