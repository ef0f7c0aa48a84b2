"""`perdure eval`: running a file of cases against models. Start at `command.py`."""
