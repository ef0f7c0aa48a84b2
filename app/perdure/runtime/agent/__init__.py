"""The one model-and-action loop. Start at `loop.py`."""
