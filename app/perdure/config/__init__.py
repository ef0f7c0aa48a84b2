"""The configuration file and the environment. Start at `schema.py`."""
