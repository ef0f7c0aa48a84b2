"""Model APIs. `wire.py` says what a protocol must give; `http_model.py` does the rest for all."""
