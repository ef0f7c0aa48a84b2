"""`{{ expressions }}` in definitions. Start at `evaluation.py`."""
