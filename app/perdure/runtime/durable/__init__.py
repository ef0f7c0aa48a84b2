"""Steps, waits and sleeps that outlive the process. Start at `journal.py`, then `run.py`."""
