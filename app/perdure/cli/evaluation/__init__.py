"""`perdure eval`: running a file of cases against models. Start at `running.py`."""
