"""Programs that Perdure fetches and runs for itself: `postgres.py` and `llama.py`."""
