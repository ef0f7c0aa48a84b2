"""HTTP requests that leave the process, for models and actions alike. Start at `http.py`."""
