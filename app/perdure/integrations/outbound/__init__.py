"""HTTP requests that leave the process, for models, actions and webhooks. Start at `http.py`."""
