"""The one path that every action call takes: check, approve, run, record. Start at `call.py`."""
