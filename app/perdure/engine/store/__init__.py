"""The tables that commit together with an execution, and the queries on them.

Start at `intake.py`, which stores a new execution, then `journal.py` and `endings.py`.
"""
